//! Private keys, in the encodings and under the PEM labels that Talos uses.

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der, Pkcs8V1Der};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rsa;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use x509_parser::der_parser::parse_der;

use super::{Error, random, to_pem};

/// The algorithm of a new key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// What the Talos API's authority has.
    Ed25519,
    /// ECDSA, as the authorities of Kubernetes and etcd have.
    P256,
    /// Takes up to a few seconds to generate.
    Rsa4096,
}

/// A new key, as PEM.
pub fn generate(kind: KeyKind) -> Result<String, Error> {
    let generated = match kind {
        KeyKind::Ed25519 => return from_seed(&random()?),
        KeyKind::P256 => p256(),
        KeyKind::Rsa4096 => rsa_4096(),
    };
    generated.map_err(|_| Error::Random)
}

pub fn from_seed(seed: &[u8; 32]) -> Result<String, Error> {
    let pkcs8 = Ed25519KeyPair::from_seed_unchecked(seed).ok().and_then(|pair| pair.to_pkcs8v1().ok());
    Ok(to_pem("ED25519 PRIVATE KEY", pkcs8.ok_or(Error::Key)?.as_ref()))
}

fn p256() -> Result<String, Unspecified> {
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)?;
    let sec1: EcPrivateKeyRfc5915Der = pair.private_key().as_der()?;
    Ok(to_pem("EC PRIVATE KEY", sec1.as_ref()))
}

fn rsa_4096() -> Result<String, Unspecified> {
    let pkcs8: Pkcs8V1Der = rsa::KeyPair::generate(rsa::KeySize::Rsa4096)?.as_der()?;
    // PKCS#1 is the third field of PKCS#8.
    let (_, fields) = parse_der(pkcs8.as_ref()).map_err(|_| Unspecified)?;
    let pkcs1 = fields.as_sequence().ok().and_then(|fields| fields.get(2)?.as_slice().ok());
    Ok(to_pem("RSA PRIVATE KEY", pkcs1.ok_or(Unspecified)?))
}

pub fn der(pem: &[u8]) -> Result<Vec<u8>, Error> {
    let blocks = pem::parse_many(pem).map_err(|_| Error::Key)?;
    blocks.into_iter().find(|block| block.tag().ends_with("PRIVATE KEY")).map(pem::Pem::into_contents).ok_or(Error::Key)
}

pub fn parse(pem: &[u8]) -> Result<rcgen::KeyPair, Error> {
    der(pem)?.try_into().map_err(|_| Error::Key)
}
