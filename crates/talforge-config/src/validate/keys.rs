//! Whether text is a certificate or a private key. The structure is checked, not the arithmetic.

use x509_parser::asn1_rs::{Any, FromDer, Tag};

use super::memo::Memo;
use crate::go::pem::{self, Block};

/// Talos reads each field with another of Go's parsers, and they differ in what they let through.
#[derive(Clone, Copy, Hash)]
pub(super) enum Form {
    /// There is at least one block, whatever it holds.
    Pem,
    /// Every block is labelled as a certificate, whatever it holds.
    PemCertificates,
    /// The first block is a certificate, whatever its label.
    Certificate,
    /// At least one block is a certificate.
    CertificatePool,
    /// The first block is the key that its label names.
    PrivateKey,
    /// The first block is a PKCS #8 key, whatever its label.
    Pkcs8Key,
}

// Object identifiers, as DER writes them.
const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
const EC: &[u8] = b"\x2a\x86\x48\xce\x3d\x02\x01";
const ED25519: &[u8] = b"\x2b\x65\x70";
const X25519: &[u8] = b"\x2b\x65\x6e";
const NIST_CURVES: [&[u8]; 4] =
    [b"\x2b\x81\x04\x00\x21", b"\x2a\x86\x48\xce\x3d\x03\x01\x07", b"\x2b\x81\x04\x00\x22", b"\x2b\x81\x04\x00\x23"];

/// Whether a PEM text starts with a certificate.
pub fn is_certificate(text: &str) -> bool {
    is(Form::Certificate, text)
}

/// Whether a PEM text starts with the private key that its label names. Only the structure is checked.
pub fn is_private_key(text: &str) -> bool {
    is(Form::PrivateKey, text)
}

pub(super) fn is(form: Form, text: &str) -> bool {
    thread_local!(static VERDICTS: Memo<bool> = Memo::default());
    VERDICTS.with(|memo| memo.recall((form, text), || judge(form, &pem::blocks(text))))
}

fn judge(form: Form, blocks: &[Block<'_>]) -> bool {
    let Some(first) = blocks.first() else { return false };
    let is_certificate =
        |block: &Block<'_>| x509_parser::parse_x509_certificate(&block.bytes).is_ok_and(|(rest, _)| rest.is_empty());
    match form {
        Form::Pem => true,
        Form::PemCertificates => blocks.iter().all(|block| block.label == "CERTIFICATE"),
        Form::Certificate => is_certificate(first),
        Form::CertificatePool => {
            blocks.iter().any(|block| block.label == "CERTIFICATE" && !block.has_headers && is_certificate(block))
        }
        Form::Pkcs8Key => pkcs8_algorithm(&first.bytes).is_some(),
        Form::PrivateKey => match first.label {
            "RSA PRIVATE KEY" => is_rsa_key(&first.bytes),
            "EC PRIVATE KEY" => is_ec_key(&first.bytes, None),
            "ED25519 PRIVATE KEY" => pkcs8_algorithm(&first.bytes) == Some(ED25519),
            "PRIVATE KEY" => pkcs8_algorithm(&first.bytes).is_some(),
            _ => false,
        },
    }
}

/// The values in the sequence that `der` starts with; none if it starts with something else.
fn sequence(der: &[u8]) -> Vec<Any<'_>> {
    Any::from_der(der)
        .ok()
        .filter(|(_, outer)| outer.tag() == Tag::Sequence)
        .map_or_else(Vec::new, |(_, outer)| values(outer.data))
}

/// The DER values that follow each other in `der`. Each takes at least two bytes, so the loop ends.
fn values(mut der: &[u8]) -> Vec<Any<'_>> {
    let mut found = Vec::new();
    while let Ok((rest, value)) = Any::from_der(der) {
        found.push(value);
        der = rest;
    }
    found
}

fn is_rsa_key(der: &[u8]) -> bool {
    const VERSION_TO_SECOND_PRIME: usize = 6;
    sequence(der).iter().take_while(|value| value.tag() == Tag::Integer).count() >= VERSION_TO_SECOND_PRIME
}

/// The curve is named by the key, or by the PKCS #8 structure around it.
fn is_ec_key(der: &[u8], outer_curve: Option<&[u8]>) -> bool {
    let parts = sequence(der);
    let [version, secret, rest @ ..] = parts.as_slice() else { return false };
    let curve = outer_curve.or_else(|| values(rest.first()?.data).first().map(|name| name.data));
    version.data == [1] && secret.tag() == Tag::OctetString && curve.is_some_and(|curve| NIST_CURVES.contains(&curve))
}

/// The identifier of the key's algorithm, if the key has the structure that this calls for.
fn pkcs8_algorithm(der: &[u8]) -> Option<&[u8]> {
    let parts = sequence(der);
    let [_version, algorithm, key, ..] = parts.as_slice() else { return None };
    let algorithm = values(algorithm.data);
    let name = algorithm.first()?.data;
    let is_whole = match name {
        RSA => is_rsa_key(key.data),
        EC => is_ec_key(key.data, algorithm.get(1).map(|curve| curve.data)),
        ED25519 | X25519 => values(key.data).first().is_some_and(|seed| seed.data.len() == 32),
        _ => false,
    };
    is_whole.then_some(name)
}
