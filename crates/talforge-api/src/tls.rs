//! Whom a connection trusts, and what its handshake says about the machine.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256};
use talforge_config::Secrets;
use talforge_secrets::pki::{Authority, Leaf};

use crate::{Address, CertificateFault, Error, InvalidInput};

/// The common name of the certificate that a machine shows in maintenance mode.
pub const MAINTENANCE_NAME: &str = "maintenance-service.talos.dev";

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));

/// A cluster's Talos CA, and a client certificate that it signed.
#[derive(Clone)]
pub struct Credentials {
    authority: Arc<WebPkiServerVerifier>,
    /// Clones share it: see [`Self::sign_in_as`].
    client: Arc<RwLock<Arc<CertifiedKey>>>,
}

impl Credentials {
    /// Issues an admin's certificate for this process alone.
    pub fn admin(secrets: &Secrets) -> Result<Self, InvalidInput> {
        Self::admin_trusting(secrets, &secrets.os.crt)
    }

    /// As [`Self::admin`], for machines that may show a certificate of any of `cas`.
    pub fn admin_trusting(secrets: &Secrets, cas: &str) -> Result<Self, InvalidInput> {
        let leaf = Leaf::client("", &["os:admin"]).lifetime(Duration::from_secs(7 * 24 * 3600));
        let admin = Authority::new(&secrets.os.crt, &secrets.os.key).and_then(|authority| authority.issue(&leaf));
        let admin =
            admin.map_err(|error| InvalidInput(format!("the Talos CA in the secrets cannot be used: {error}")))?;
        Self::from_pem(cas, admin.certificate, admin.key)
    }

    /// Has every client that was made with these show the certificate of `other` on its next connection.
    pub fn sign_in_as(&self, other: &Self) {
        *self.client.write().unwrap_or_else(PoisonError::into_inner) = other.client();
    }

    fn client(&self) -> Arc<CertifiedKey> {
        self.client.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes PEM text as Talos writes it. `ca` may hold several certificates, as during a rotation.
    pub fn from_pem(
        ca: impl AsRef<[u8]>,
        certificate: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Result<Self, InvalidInput> {
        let invalid = |part: &str| InvalidInput(format!("the {part} for the Talos API cannot be read"));
        // rustls's own reader skips the label `ED25519 PRIVATE KEY`.
        let blocks = |text: &[u8]| pem::parse_many(text).unwrap_or_default().into_iter().map(pem::Pem::into_contents);

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(blocks(ca.as_ref()).map(CertificateDer::from));
        let authority = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone()).build();
        let key = blocks(key.as_ref()).find_map(|der| PrivateKeyDer::try_from(der).ok());
        let chain = blocks(certificate.as_ref()).map(CertificateDer::from).collect();
        let client = CertifiedKey::from_der(chain, key.ok_or_else(|| invalid("client key"))?, &PROVIDER);
        Ok(Self {
            authority: authority.map_err(|_| invalid("CA certificate"))?,
            client: Arc::new(RwLock::new(client.map_err(|_| invalid("pair of client certificate and key"))?.into())),
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// The hash of a maintenance certificate's key, which the machine prints on its console.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    /// `None` if `der` is no certificate.
    pub fn of_certificate(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        Some(Self(Sha256::digest(certificate.public_key().raw).into()))
    }
}

impl FromStr for Fingerprint {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        let hash = STANDARD.decode(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        hash.map(Self).ok_or_else(|| {
            InvalidInput(format!("{text:?} is not a fingerprint: copy the 44 characters from the machine's console"))
        })
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&STANDARD.encode(self.0))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Trust {
    Cluster(Credentials),
    /// The key that was asked for, or else the first one seen: a machine that takes over the address between the
    /// identity check and the config must not get the config.
    Maintenance(Arc<OnceLock<Fingerprint>>),
}

/// Watches one handshake.
#[derive(Debug)]
pub(crate) struct Handshake {
    trust: Trust,
    address: Address,
    asked_for_certificate: AtomicBool,
    verdict: OnceLock<Error>,
}

impl Handshake {
    pub fn new(trust: Trust, address: Address) -> Arc<Self> {
        Arc::new(Self { trust, address, asked_for_certificate: false.into(), verdict: OnceLock::new() })
    }

    pub fn config(self: &Arc<Self>) -> Result<Arc<ClientConfig>, rustls::Error> {
        let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec()];
        config.resumption = Resumption::disabled();
        Ok(config.into())
    }

    /// Names the cause of a handshake that failed.
    pub fn explain(&self, error: &std::io::Error) -> Error {
        let address = self.address.clone();
        match (self.verdict.get(), error.get_ref().and_then(|inner| inner.downcast_ref())) {
            (Some(verdict), _) => verdict.clone(),
            (None, Some(rustls::Error::AlertReceived(alert))) if self.asked() => {
                let has_expired = *alert == AlertDescription::CertificateExpired;
                let fault = if has_expired { CertificateFault::Clock } else { CertificateFault::RefusedOurs };
                let advice = "check the secrets, and the clocks on both sides";
                self.distrust(fault, format!("it refused our client certificate ({alert:?}); {advice}"))
            }
            (None, Some(rustls::Error::InvalidCertificate(problem))) => self.describe(problem),
            // A machine that is starting has no certificate yet, and says so with an alert.
            _ => Error::Silent { address, reason: format!("the TLS handshake broke off ({error})"), sent: false },
        }
    }

    /// In every TLS version the request for our certificate is handled before theirs is judged.
    fn asked(&self) -> bool {
        self.asked_for_certificate.load(Ordering::Relaxed)
    }

    fn distrust(&self, fault: CertificateFault, reason: impl Into<String>) -> Error {
        Error::Certificate { address: self.address.clone(), fault, reason: reason.into() }
    }

    fn judge_maintenance(&self, leaf: &[u8], pin: &OnceLock<Fingerprint>) -> Result<(), Error> {
        if self.asked() {
            return Err(Error::Configured { address: self.address.clone() });
        }
        let shown = if is_maintenance_certificate(leaf) { Fingerprint::of_certificate(leaf) } else { None };
        let shown = shown.ok_or_else(|| {
            self.distrust(CertificateFault::Other, "its certificate is not that of Talos's maintenance mode")
        })?;
        match *pin.get_or_init(|| shown) {
            expected if expected == shown => Ok(()),
            expected => Err(self
                .distrust(CertificateFault::WrongFingerprint, format!("its fingerprint is {shown}, not {expected}"))),
        }
    }

    fn judge_failure(&self, leaf: &[u8], error: &rustls::Error) -> Error {
        match error {
            _ if !self.asked() && is_maintenance_certificate(leaf) => {
                Error::Maintenance { address: self.address.clone() }
            }
            rustls::Error::InvalidCertificate(problem) => self.describe(problem),
            other => self.distrust(CertificateFault::Other, other.to_string()),
        }
    }

    fn describe(&self, problem: &CertificateError) -> Error {
        use CertificateError::*;
        let (fault, reason) = match problem {
            UnknownIssuer | BadSignature => (
                CertificateFault::Other,
                "it is not signed by this cluster's CA, so it may belong to another cluster, or the CA has been rotated",
            ),
            NotValidYet | NotValidYetContext { .. } => {
                (CertificateFault::Clock, "its certificate is not valid yet; check the clocks on both sides")
            }
            Expired | ExpiredContext { .. } => {
                (CertificateFault::Clock, "its certificate has expired; check the clocks on both sides")
            }
            NotValidForName | NotValidForNameContext { .. } => (
                CertificateFault::NotNamed,
                "its certificate does not name this address; add the address to machine.certSANs",
            ),
            other => return self.distrust(CertificateFault::Other, other.to_string()),
        };
        self.distrust(fault, reason)
    }
}

/// Up to v1.4 the certificate has no subject at all.
fn is_maintenance_certificate(der: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(der).is_ok_and(|(_, certificate)| {
        let name = certificate.subject().iter_common_name().next();
        name.is_none_or(|name| name.as_str().is_ok_and(|name| name == MAINTENANCE_NAME))
    })
}

impl ServerCertVerifier for Handshake {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verdict = match &self.trust {
            Trust::Cluster(credentials) => {
                let verified = credentials.authority.verify_server_cert(leaf, intermediates, name, ocsp, now);
                verified.map_err(|error| self.judge_failure(leaf, &error))
            }
            Trust::Maintenance(pin) => self.judge_maintenance(leaf, pin).map(|()| ServerCertVerified::assertion()),
        };
        verdict.map_err(|error| {
            self.verdict.get_or_init(|| error);
            CertificateError::ApplicationVerificationFailure.into()
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

impl ResolvesClientCert for Handshake {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.asked_for_certificate.store(true, Ordering::Relaxed);
        match &self.trust {
            Trust::Cluster(credentials) => Some(credentials.client()),
            Trust::Maintenance(_) => None,
        }
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// What the TLS library found wrong with a server's certificate, if that is what made an HTTP client fail.
pub fn certificate_error<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a CertificateError> {
    if let Some(rustls::Error::InvalidCertificate(problem)) = error.downcast_ref() {
        return Some(problem);
    }
    // An I/O error names the source of what it wraps as its own, and so would hide the wrapped error itself.
    match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => certificate_error(wrapper.get_ref()?),
        None => certificate_error(error.source()?),
    }
}
