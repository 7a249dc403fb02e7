//! One encrypted value, `ENC[AES256_GCM,…]`, and the checksum over all of a file's values.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit};
use sha2::{Digest, Sha256, Sha512};
use talforge_config::go::base64;
use talforge_config::yaml::{Dialect, Node, Typed, resolve};
use talforge_config::{Code, Diagnostic};

use crate::pki::random;

pub const PREFIX: &str = "ENC[AES256_GCM,";
const TAG_BYTES: usize = 16;

/// The key that all of one file's values are encrypted with.
pub type DataKey = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Str,
    Int,
    Float,
    Bool,
    Time,
    Comment,
}

const TYPE_NAMES: [(Type, &str); 7] = [
    (Type::Str, "str"),
    (Type::Str, "bytes"),
    (Type::Int, "int"),
    (Type::Float, "float"),
    (Type::Bool, "bool"),
    (Type::Time, "time"),
    (Type::Comment, "comment"),
];

/// A value as SOPS encrypts and hashes it.
pub struct Clear {
    pub kind: Type,
    pub bytes: Vec<u8>,
}

impl Clear {
    pub fn new(kind: Type, text: &str) -> Self {
        Self { kind, bytes: text.into() }
    }

    /// None for null, which SOPS neither encrypts nor hashes.
    pub fn of(node: &Node) -> Option<Self> {
        let scalar = node.scalar()?;
        let binary = if scalar.tag.as_deref() == Some("!!binary") { base64::decode(&scalar.text) } else { None };
        Some(match scalar.typed(Dialect::V3) {
            Typed::Null => return None,
            Typed::Bool(value) => Self::new(Type::Bool, if value { "True" } else { "False" }),
            Typed::Int(number) => Self::new(Type::Int, &number.to_string()),
            Typed::Float(number) => Self::new(Type::Float, &go_float(number)),
            Typed::Timestamp(time) => Self::new(Type::Time, &time),
            Typed::Str => Self { kind: Type::Str, bytes: binary.unwrap_or_else(|| scalar.text.clone().into()) },
        })
    }

    /// None if the text is not of the type that it claims, which the checksum does not cover.
    pub fn to_node(&self) -> Option<Node> {
        let Ok(text) = str::from_utf8(&self.bytes) else {
            let mut node = Node::string(base64::encode(&self.bytes));
            if let talforge_config::yaml::Kind::Scalar(scalar) = &mut node.kind {
                scalar.tag = Some("!!binary".into());
            }
            return (self.kind == Type::Str).then_some(node);
        };
        match (self.kind, text, resolve(text, Dialect::V3)) {
            (Type::Str | Type::Comment, ..) => Some(Node::string(text)),
            (Type::Bool, _, Typed::Bool(value)) => Some(Node::bool(value)),
            (Type::Int, ..) => text.parse::<i64>().ok().map(Node::int),
            (Type::Float, "NaN", _) => Some(Node::plain(".nan")),
            (Type::Float, "+Inf" | "-Inf", _) => Some(Node::plain(text.trim_start_matches('+').replace("Inf", ".inf"))),
            (Type::Float, _, Typed::Int(_) | Typed::Float(_)) | (Type::Time, _, Typed::Timestamp(_)) => {
                Some(Node::plain(text))
            }
            _ => None,
        }
    }

    /// What the checksum takes: the value as Go would write it.
    fn canonical(&self) -> Vec<u8> {
        let float = str::from_utf8(&self.bytes).ok().and_then(|text| text.parse().ok());
        match float {
            Some(number) if self.kind == Type::Float => go_float(number).into(),
            _ => self.bytes.clone(),
        }
    }
}

fn go_float(number: f64) -> String {
    match number {
        f64::INFINITY => "+Inf".to_owned(),
        f64::NEG_INFINITY => "-Inf".to_owned(),
        _ => number.to_string(),
    }
}

/// A parsed `ENC[…]`.
pub struct Sealed {
    pub kind: Type,
    data_and_tag: Vec<u8>,
    nonce: [u8; 32],
}

impl Sealed {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.strip_prefix(PREFIX)?.strip_suffix(']')?.split(',');
        let mut field = |name: &str| fields.next()?.strip_prefix(name);
        let (data, nonce, tag, kind) = (field("data:")?, field("iv:")?, field("tag:")?, field("type:")?);
        Some(Self {
            kind: TYPE_NAMES.iter().find(|(_, name)| *name == kind)?.0,
            data_and_tag: [base64::decode(data)?, base64::decode(tag)?].concat(),
            nonce: base64::decode(nonce)?.try_into().ok()?,
        })
    }
}

/// AES-256-GCM with the 32-byte nonce that SOPS uses, in place of the usual 12.
pub struct Cipher(AesGcm<Aes256, U32>);

impl Cipher {
    pub fn new(key: &DataKey) -> Self {
        Self(AesGcm::new(key.into()))
    }

    /// `context` ties the value to its place, so that it cannot be moved under another key.
    pub fn seal(&self, clear: &Clear, context: &str) -> Result<String, Diagnostic> {
        let nonce = random::<32>()?;
        let sealed = self.0.encrypt((&nonce).into(), Payload { msg: &clear.bytes, aad: context.as_bytes() });
        let sealed = sealed.map_err(|_| Diagnostic::error(Code::SOPS_ENCRYPT, "a value is too long to encrypt"))?;
        let (data, tag) = sealed.split_at(sealed.len() - TAG_BYTES);
        let [data, nonce, tag] = [data, &nonce, tag].map(base64::encode);
        let kind = TYPE_NAMES.iter().find(|(kind, _)| *kind == clear.kind).map_or("str", |(_, name)| name);
        Ok(format!("{PREFIX}data:{data},iv:{nonce},tag:{tag},type:{kind}]"))
    }

    pub fn open(&self, sealed: &Sealed, context: &str) -> Option<Clear> {
        let payload = Payload { msg: &sealed.data_and_tag, aad: context.as_bytes() };
        Some(Clear { kind: sealed.kind, bytes: self.0.decrypt((&sealed.nonce).into(), payload).ok()? })
    }
}

/// The context of a value under these keys. List positions are no part of it.
pub fn context(path: &[String]) -> String {
    path.join(":") + ":"
}

/// What SOPS calls the MAC, before it is encrypted.
pub struct Checksum {
    hash: Sha512,
    only_encrypted: bool,
}

impl Checksum {
    pub fn new(only_encrypted: bool) -> Self {
        let hash = if only_encrypted { Sha512::new_with_prefix(Sha256::digest("sops")) } else { Sha512::new() };
        Self { hash, only_encrypted }
    }

    pub fn add(&mut self, value: &Clear, is_encrypted: bool) {
        if is_encrypted || !self.only_encrypted {
            self.hash.update(value.canonical());
        }
    }

    pub fn finish(self) -> String {
        hex::encode_upper(self.hash.finalize())
    }
}
