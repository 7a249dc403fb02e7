//! Names that tell of a secret.

use crate::nearest;

/// What people call a secret, in lower case. A test holds every secret field of every pack against it.
#[rustfmt::skip]
const SECRET_WORDS: [&str; 11] = [
    "apiurl", "auth", "credential", "header", "key", "pass", "passphrase", "password", "private", "secret", "token",
];

/// The endings, without `_` and `-`, of the names that hardly ever have anything but a credential as their value.
#[rustfmt::skip]
const CREDENTIAL_ENDINGS: [&str; 12] = [
    "accesskey", "apikey", "authkey", "passphrase", "passwd", "password", "presharedkey", "privatekey", "secret",
    "secretkey", "token", "keydata",
];

/// Whether a value under this name should be masked: the name has a telling word anywhere, or is a slip for one.
/// It errs towards yes, since a mask too many costs little.
pub fn sounds_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)) || nearest(&name, ["password", "secret", "token"]).is_some()
}

/// Whether a value should be stored as a secret, going by its name. This is stricter than [`sounds_secret`], since a
/// yes takes a whole file out of clear text: `apiKey` is a secret, and `publicKey` or `authorization-mode` is none.
pub fn is_named_as_secret(name: &str, value: &str) -> bool {
    let name = name.trim().to_lowercase();
    let ends_in_word = SECRET_WORDS.iter().any(|word| name.ends_with(word))
        && !name.contains("public")
        && name != "topologykey"
        && !is_label(value);
    (ends_in_word || name.starts_with("secret") || name.contains("credential")) && !is_switch(value)
}

/// The key of a Kubernetes label or taint, such as `kubernetes.io/hostname`. Base64 has a slash too, but never a dot.
fn is_label(value: &str) -> bool {
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase() || b".-".contains(&byte));
    value
        .trim()
        .split_once('/')
        .is_some_and(|(domain, name)| domain.contains('.') && is_plain(domain) && is_plain(name))
}

/// Such as the value of `anonymous-auth`. As a known secret, it would mask every other switch too.
pub(super) fn is_switch(value: &str) -> bool {
    matches!(value.trim(), "true" | "false")
}

/// Whether a value under this name is masked even in a file or manifest. This is the strictest of the three, since
/// those are full of `key: app` and `secretName: tls`, which a reviewer has to read.
pub(super) fn is_credential_name(name: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    CREDENTIAL_ENDINGS.iter().any(|ending| name.ends_with(ending))
}
