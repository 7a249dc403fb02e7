//! Signing certificates in an authority's name.

use rcgen::{CertificateParams, Issuer, KeyIdMethod, KeyPair, SigningKey};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;
use yasna::models::ObjectIdentifier;

use super::{Error, Leaf};

/// Among the fields of what is signed, after the version, the serial number and the algorithm.
const ISSUER_FIELD: usize = 3;
const SUBJECT_FIELD: usize = 5;
const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];

/// Verifiers find an authority by the exact bytes of its name. rcgen cannot write every name, such as one with two
/// `DC`s or a subject with several groups, so it writes stand-ins, and the certificate is signed again with the true
/// names in their place.
pub struct Signer {
    issuer: Issuer<'static, KeyPair>,
    name: Vec<u8>,
}

impl Signer {
    pub fn new(certificate: &X509Certificate, key: KeyPair) -> Self {
        let mut params = CertificateParams::default();
        for extension in certificate.iter_extensions() {
            if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
                params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.into());
            }
        }
        Self { issuer: Issuer::new(params, key), name: certificate.subject().as_raw().into() }
    }

    /// The certificate for `key`, as DER.
    pub fn sign(&self, params: &CertificateParams, leaf: &Leaf, key: &KeyPair) -> Result<Vec<u8>, Error> {
        let draft = split(params.signed_by(key, &self.issuer)?.der())?;
        let [content, algorithm, _] = draft.try_into().map_err(|_| Error::Certificate)?;
        let mut fields = split(&content)?;
        fields.get_mut(ISSUER_FIELD).ok_or(Error::Certificate)?.clone_from(&self.name);
        *fields.get_mut(SUBJECT_FIELD).ok_or(Error::Certificate)? = subject(leaf);
        let content = join(&fields);
        let signature = self.issuer.key().sign(&content)?;
        let signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
        Ok(join(&[content, algorithm, signature]))
    }
}

fn subject(leaf: &Leaf) -> Vec<u8> {
    let parts = leaf.organizations.iter().map(|name| (ORGANIZATION, name)).chain([(COMMON_NAME, &leaf.common_name)]);
    let encode = |(kind, text): ([u64; 4], &String)| {
        let kind = yasna::construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(&kind)));
        let pair = join(&[kind, yasna::construct_der(|writer| writer.write_utf8_string(text))]);
        yasna::construct_der(|writer| writer.write_set_of(|set| set.next().write_der(&pair)))
    };
    join(&parts.filter(|(_, text)| !text.is_empty()).map(encode).collect::<Vec<_>>())
}

/// The elements of a DER sequence, each still encoded.
fn split(sequence: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|element| element.read_der()))
        .map_err(|_| Error::Certificate)
}

fn join(elements: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_sequence(|sequence| sequence.next().write_der(&elements.concat())))
}
