//! The certificates that simulated servers show, and the clients that they accept.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use talforge_api::{Fingerprint, MAINTENANCE_NAME};
use talforge_secrets::pki::{self, Authority, Identity, KeyKind, Leaf};

use crate::node::{Mode, Node};
use crate::release::Feature;

const DAY: Duration = Duration::from_secs(24 * 3600);

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Server {
    pub config: Arc<ServerConfig>,
    pub fingerprint: Option<Fingerprint>,
}

pub fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

/// The Talos API of a machine, as it is now.
pub fn talos(node: &Node) -> Result<Server, Failure> {
    let machine = &node.machine;
    let addresses = [Some(machine.address), machine.maintenance_address].into_iter().flatten();
    let mut names: Vec<_> = addresses.map(|address| address.ip().to_string()).collect();
    names.extend([node.hostname(), node.fqdn()].into_iter().chain(machine.aliases.iter().cloned()));
    names.extend(node.boot.config.iter().flat_map(|config| config.certificate_names()));
    names.retain(|name| name.is_ascii());

    let mode = node.face.borrow().mode;
    let (authority, name, clients) = match (mode, &node.boot.issuer, &node.boot.config) {
        (Mode::Cluster, Some(ca), Some(config)) => {
            let clients = node.boot.signed.as_ref().map_or_else(|| config.accepted_cas(), |(_, cas)| cas.clone());
            (Authority::new(&ca.certificate, &ca.key)?, node.fqdn(), Some(clients))
        }
        (Mode::Maintenance, ..) => {
            let name = if node.has(Feature::MaintenanceName) { MAINTENANCE_NAME } else { "" };
            (Authority::generate(KeyKind::Ed25519, "maintenance")?, name.to_owned(), None)
        }
        _ => {
            // The fault `wrong-certificate`.
            let stranger = Authority::generate(KeyKind::Ed25519, "talos")?;
            let clients = stranger.identity().certificate.clone();
            (stranger, node.fqdn(), Some(clients))
        }
    };
    let verifier: Arc<dyn ClientCertVerifier> = match clients {
        Some(cas) => {
            Arc::new(OnlyClients(WebPkiClientVerifier::builder_with_provider(roots(&cas)?, provider()).build()?))
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    server(&authority.issue(&Leaf::server(&name, &names).lifetime(DAY))?, verifier, &[b"h2"])
}

/// The Kubernetes API, which answers a client without a certificate with a 401.
pub fn kubernetes(ca: &Identity, address: std::net::IpAddr) -> Result<Server, Failure> {
    let leaf = Leaf::server("kube-apiserver", &[address.to_string().as_str(), "localhost", "kubernetes"]);
    let clients = WebPkiClientVerifier::builder_with_provider(roots(&ca.certificate)?, provider());
    let identity = Authority::new(&ca.certificate, &ca.key)?.issue(&leaf)?;
    server(&identity, clients.allow_unauthenticated().build()?, &[b"h2", b"http/1.1"])
}

fn server(identity: &Identity, clients: Arc<dyn ClientCertVerifier>, protocols: &[&[u8]]) -> Result<Server, Failure> {
    let (chain, key) = der(identity)?;
    let fingerprint = chain.first().and_then(|leaf| Fingerprint::of_certificate(leaf));
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)?;
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    config.send_tls13_tickets = 0;
    Ok(Server { config: config.into(), fingerprint })
}

pub fn der(identity: &Identity) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Failure> {
    Ok((vec![identity.certificate_der()?.into()], identity.key_der()?.try_into()?))
}

pub fn roots(pem: &str) -> Result<Arc<RootCertStore>, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(pki::certificates_der(pem)?.into_iter().map(CertificateDer::from));
    Ok(roots.into())
}

/// A client certificate's organizations, which Talos reads as roles.
pub fn roles(certificate: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(certificate) else { return Vec::new() };
    certificate.subject().iter_organization().filter_map(|name| name.as_str().ok()).map(str::to_owned).collect()
}

/// Talos takes a client certificate only if client authentication is its one stated purpose.
#[derive(Debug)]
struct OnlyClients(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for OnlyClients {
    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        match certificate.extended_key_usage() {
            Ok(Some(purposes)) if !purposes.value.server_auth => self.0.verify_client_cert(leaf, intermediates, now),
            _ => Err(CertificateError::InvalidPurpose.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
