//! Certificate authorities, and the certificates that they issue, in the forms that Talos writes.

mod key;
mod signer;

use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose,
    PublicKeyData, SanType, SerialNumber,
};
use talforge_config::{Code, Diagnostic, KeyPair as PemPair};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;

use self::signer::Signer;

pub use key::KeyKind;
pub(crate) use key::{generate as generate_key, parse as parse_key};

/// 365 days: how long a certificate lasts unless something else is asked for.
pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A machine's clock may be behind ours, above all before its first time sync.
const BACKDATE: Duration = Duration::from_secs(3600);

/// No message quotes a key or a certificate.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no PEM block of a certificate, or it cannot be parsed.
    #[error("the certificate is not an X.509 certificate in PEM form")]
    Certificate,
    /// There is no PEM block of a private key, or it is of a kind that cannot sign here.
    #[error("the key is not an Ed25519, ECDSA or RSA private key in PEM form")]
    Key,
    /// Both can be read, but their public keys differ.
    #[error("the key does not belong to the certificate")]
    Mismatch,
    /// It is neither an IP address nor ASCII.
    #[error("`{0}` cannot be a name in a certificate")]
    Name(String),
    /// X.509 has four digits for a year.
    #[error("the lifetime ends after the year 9999")]
    Lifetime,
    /// Also any other failure to generate a key, since the library gives no reason.
    #[error("the system gives no random numbers")]
    Random,
    /// rcgen refused the parameters or the key.
    #[error("cannot sign the certificate: {0}")]
    Sign(#[from] rcgen::Error),
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        Diagnostic::error(Code::CERTIFICATE, error.to_string())
    }
}

/// A certificate and its private key, as PEM with Talos's labels.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    /// If there are several, the first is the key's.
    pub certificate: String,
    /// Not encrypted. `Debug` leaves it out.
    pub key: String,
}

impl Identity {
    /// The first certificate, as TLS libraries take it.
    pub fn certificate_der(&self) -> Result<Vec<u8>, Error> {
        first_certificate(self.certificate.as_bytes())
    }

    /// PKCS#8, SEC1 or PKCS#1, which TLS libraries tell apart by content. They do not know Talos's Ed25519 label.
    pub fn key_der(&self) -> Result<Vec<u8>, Error> {
        key::der(self.key.as_bytes())
    }
}

impl From<Identity> for PemPair {
    fn from(identity: Identity) -> Self {
        Self { crt: identity.certificate, key: identity.key }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}

/// What to put in a certificate.
#[derive(Clone, Debug)]
pub struct Leaf {
    common_name: String,
    organizations: Vec<String>,
    names: Vec<String>,
    purpose: ExtendedKeyUsagePurpose,
    lifetime: Duration,
}

impl Leaf {
    /// A client's, valid for a year. Talos reads roles from the organizations, and Kubernetes reads groups.
    pub fn client(common_name: &str, organizations: &[impl AsRef<str>]) -> Self {
        Self {
            common_name: common_name.to_owned(),
            organizations: organizations.iter().map(|name| name.as_ref().to_owned()).collect(),
            names: Vec::new(),
            purpose: ExtendedKeyUsagePurpose::ClientAuth,
            lifetime: YEAR,
        }
    }

    /// A server's, valid for a year, for these DNS names and IP addresses.
    pub fn server(common_name: &str, names: &[impl AsRef<str>]) -> Self {
        Self {
            names: names.iter().map(|name| name.as_ref().to_owned()).collect(),
            purpose: ExtendedKeyUsagePurpose::ServerAuth,
            ..Self::client(common_name, &[""; 0])
        }
    }

    /// Counted from the moment of issue. The certificate is also valid for the hour before that.
    pub fn lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }
}

/// A certificate authority with its key.
pub struct Authority {
    identity: Identity,
    signer: Signer,
    kind: KeyKind,
}

impl Authority {
    /// Loads an authority from PEM, and checks that the key is the certificate's.
    pub fn new(certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, Error> {
        let (certificate, key) = (certificate.as_ref(), key.as_ref());
        let der = first_certificate(certificate)?;
        let pair = parse_key(key)?;
        let parsed = parse_certificate(&der)?;
        if parsed.public_key().subject_public_key.data != pair.der_bytes() {
            return Err(Error::Mismatch);
        }
        let kind = if pair.algorithm() == &rcgen::PKCS_ED25519 { KeyKind::Ed25519 } else { KeyKind::P256 };
        let signer = Signer::new(&parsed, pair);
        let text = |pem| String::from_utf8_lossy(pem).into_owned();
        Ok(Self { identity: Identity { certificate: text(certificate), key: text(key) }, signer, kind })
    }

    /// A new self-signed authority, valid for ten years. An empty `organization` gives an empty subject.
    pub fn generate(kind: KeyKind, organization: &str) -> Result<Self, Error> {
        let key = generate_key(kind)?;
        let mut params = params(10 * YEAR)?;
        params.distinguished_name = subject("", organization);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = params.self_signed(&parse_key(key.as_bytes())?)?;
        Self::new(to_pem("CERTIFICATE", certificate.der()), key)
    }

    /// The authority's own certificate and key.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Issues a certificate for a new key: Ed25519 under an Ed25519 authority, else P-256.
    pub fn issue(&self, leaf: &Leaf) -> Result<Identity, Error> {
        let key = generate_key(self.kind)?;
        let mut params = params(leaf.lifetime)?;
        params.distinguished_name = subject(&leaf.common_name, leaf.organizations.first().map_or("", String::as_str));
        params.subject_alt_names = leaf.names.iter().map(|name| alternative_name(name)).collect::<Result<_, _>>()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        // The Talos API refuses a client certificate with any second purpose.
        params.extended_key_usages = vec![leaf.purpose.clone()];
        let certificate = self.signer.sign(&params, leaf, &parse_key(key.as_bytes())?)?;
        Ok(Identity { certificate: to_pem("CERTIFICATE", &certificate), key })
    }
}

/// Every certificate in a PEM text. There is at least one.
pub fn certificates_der(pem: impl AsRef<[u8]>) -> Result<Vec<Vec<u8>>, Error> {
    let blocks = pem::parse_many(pem).map_err(|_| Error::Certificate)?;
    let found: Vec<_> =
        blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect();
    if found.is_empty() { Err(Error::Certificate) } else { Ok(found) }
}

/// The end of the validity of the first certificate in a PEM text.
pub fn not_after(pem: impl AsRef<[u8]>) -> Result<jiff::Timestamp, Error> {
    let der = first_certificate(pem.as_ref())?;
    let seconds = parse_certificate(&der)?.validity().not_after.timestamp();
    Ok(jiff::Timestamp::from_second(seconds).unwrap_or(jiff::Timestamp::MAX))
}

/// The roles or groups of the first certificate in a PEM text.
pub fn organizations(pem: impl AsRef<[u8]>) -> Result<Vec<String>, Error> {
    let der = first_certificate(pem.as_ref())?;
    let certificate = parse_certificate(&der)?;
    let names = certificate.subject().iter_organization().filter_map(|name| name.as_str().ok());
    Ok(names.map(str::to_owned).collect())
}

/// A leaf like the first certificate in a PEM text: for the same client, and valid for as long as that was.
pub(crate) fn client_like(pem: impl AsRef<[u8]>) -> Result<Leaf, Error> {
    let der = first_certificate(pem.as_ref())?;
    let certificate = parse_certificate(&der)?;
    let name = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok()).unwrap_or_default();
    let validity = certificate.validity();
    let span = Duration::from_secs(validity.not_after.timestamp().abs_diff(validity.not_before.timestamp()));
    // Ours are valid from a while before they were issued, which must not add up over many renewals.
    let lifetime = span.checked_sub(BACKDATE).filter(|rest| !rest.is_zero()).unwrap_or(span);
    Ok(Leaf::client(name, &organizations(pem)?).lifetime(lifetime))
}

/// The public half of a private key, as PEM.
pub(crate) fn public_key(private: &str) -> Result<String, Error> {
    Ok(to_pem("PUBLIC KEY", &parse_key(private.as_bytes())?.subject_public_key_info()))
}

/// An authority that is the same every time, since its key comes from a public seed and Ed25519 needs no chance.
pub(crate) fn placeholder() -> Result<Identity, Error> {
    let key = key::from_seed(&[0; 32])?;
    let mut params = CertificateParams::default();
    params.distinguished_name = subject("", "placeholder");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let certificate = params.self_signed(&parse_key(key.as_bytes())?)?;
    Ok(Identity { certificate: to_pem("CERTIFICATE", certificate.der()), key })
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::Random)?;
    Ok(bytes)
}

fn first_certificate(pem: &[u8]) -> Result<Vec<u8>, Error> {
    certificates_der(pem)?.into_iter().next().ok_or(Error::Certificate)
}

fn parse_certificate(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    x509_parser::parse_x509_certificate(der).map(|(_, certificate)| certificate).map_err(|_| Error::Certificate)
}

fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

fn params(lifetime: Duration) -> Result<CertificateParams, Error> {
    let now = OffsetDateTime::from(SystemTime::now());
    let mut params = CertificateParams::default();
    params.not_before = now - BACKDATE;
    params.not_after = lifetime.try_into().ok().and_then(|span| now.checked_add(span)).ok_or(Error::Lifetime)?;
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()?));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn subject(common_name: &str, organization: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    for (kind, name) in [(DnType::OrganizationName, organization), (DnType::CommonName, common_name)] {
        if !name.is_empty() {
            subject.push(kind, name);
        }
    }
    subject
}

fn alternative_name(name: &str) -> Result<SanType, Error> {
    match name.parse::<IpAddr>() {
        Ok(address) => Ok(SanType::IpAddress(address)),
        Err(_) => name.try_into().map(SanType::DnsName).map_err(|_| Error::Name(name.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use x509_parser::extensions::GeneralName;

    use super::*;

    #[test]
    fn a_client_certificate_has_its_roles_and_one_purpose() {
        let authority = Authority::generate(KeyKind::Ed25519, "talos").unwrap();
        let client = authority.issue(&Leaf::client("", &["os:reader", "os:etcd:backup"])).unwrap();
        let der = client.certificate_der().unwrap();
        let certificate = parse_certificate(&der).unwrap();
        assert_eq!(certificate.subject().to_string(), "O=os:reader, O=os:etcd:backup");
        assert_eq!(certificate.issuer().to_string(), "O=talos");
        let purposes = certificate.extended_key_usage().unwrap().unwrap().value;
        assert!(purposes.client_auth && !purposes.server_auth);
        assert!(client.key.starts_with("-----BEGIN ED25519 PRIVATE KEY-----\n"));
        assert_eq!(client.key_der().unwrap().len(), 48, "OpenSSL 3.0 reads only the short form");
        let many = authority.issue(&Leaf::client("ana", &["a", "b", "c"])).unwrap();
        assert_eq!(organizations(many.certificate).unwrap(), ["a", "b", "c"]);
        assert!(!format!("{client:?}").contains("PRIVATE"));
    }

    #[test]
    fn a_server_certificate_has_its_names_and_lifetime() {
        let authority = Authority::generate(KeyKind::P256, "kubernetes").unwrap();
        let leaf = Leaf::server("cp-1", &["cp-1", "127.0.0.1"]).lifetime(Duration::from_secs(86400));
        let der = authority.issue(&leaf).unwrap().certificate_der().unwrap();
        let certificate = parse_certificate(&der).unwrap();
        let names = &certificate.subject_alternative_name().unwrap().unwrap().value.general_names;
        assert_eq!(names, &[GeneralName::DNSName("cp-1"), GeneralName::IPAddress(&[127, 0, 0, 1])]);
        let validity = certificate.validity();
        assert_eq!(validity.not_after.timestamp() - validity.not_before.timestamp(), 86400 + 3600);
        assert!(matches!(authority.issue(&leaf.lifetime(Duration::MAX)), Err(Error::Lifetime)));
    }

    #[test]
    #[ignore = "needs openssl"]
    fn real_openssl_verifies_what_is_issued_under_any_name() {
        let dir = tempfile::tempdir().unwrap();
        let openssl = |arguments: String| {
            let mut command = std::process::Command::new("openssl");
            let output = command.current_dir(&dir).args(arguments.split(' ')).output().unwrap();
            assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        };
        let read = |name: &str| std::fs::read(dir.path().join(name)).unwrap();
        for (name, key) in [
            ("/DC=com/DC=corp/CN=k8s", "rsa:2048"),
            ("/OU=a/OU=b/OU=c/CN=k8s", "ed25519"),
            ("/O=a+O=b/CN=k8s", "ec -pkeyopt ec_paramgen_curve:P-256"),
        ] {
            openssl(format!("req -x509 -nodes -multivalue-rdn -subj {name} -newkey {key} -keyout ca.key -out ca.crt"));
            let authority = Authority::new(read("ca.crt"), read("ca.key")).unwrap();
            let client = authority.issue(&Leaf::client("admin", &["system:masters"])).unwrap();
            let ders = [client.certificate_der().unwrap(), authority.identity().certificate_der().unwrap()];
            let [issued, parent] = ders.each_ref().map(|der| parse_certificate(der).unwrap());
            assert_eq!(issued.issuer().as_raw(), parent.subject().as_raw());
            std::fs::write(dir.path().join("client.crt"), client.certificate).unwrap();
            openssl("verify -CAfile ca.crt client.crt".to_owned());
        }
    }

    #[test]
    fn another_key_is_refused() {
        let authority = Authority::generate(KeyKind::P256, "etcd").unwrap();
        let loaded = Authority::new(&authority.identity().certificate, generate_key(KeyKind::P256).unwrap());
        assert!(matches!(loaded, Err(Error::Mismatch)));
    }
}
