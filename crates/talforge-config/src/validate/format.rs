//! The forms that text may be required to have.

use super::keys;
use crate::go::netip::{Addr, Prefix};
use crate::go::{self, url};

pub(super) struct Format {
    pub accepts: fn(&str) -> bool,
    /// Completes "must be …".
    pub wanted: &'static str,
}

pub(super) const fn text(wanted: &'static str, accepts: fn(&str) -> bool) -> Format {
    Format { accepts, wanted }
}

// The legacy document is read by Go's `net`, and the others by the stricter `netip`, which also takes zones.
pub(super) const LEGACY_IP: &Format = &text("an IP address", |text| go::net::parse_ip(text).is_some());
pub(super) const LEGACY_CIDR: &Format =
    &text("a subnet, such as 10.0.0.0/24", |text| go::net::parse_cidr(text).is_some());
pub(super) const LEGACY_ADDRESS: &Format = &text("an IP address, such as 10.0.0.2/24", |text| {
    go::net::parse_ip(text).is_some() || go::net::parse_cidr(text).is_some()
});
pub(super) const IP: &Format = &text("an IP address", |text| Addr::parse(text).is_some());
pub(super) const CIDR: &Format = &text("a subnet, such as 10.0.0.0/24", |text| Prefix::parse(text).is_some());
pub(super) const NETWORK: &Format = &text("a subnet without host bits, such as 10.0.0.0/24", |text| {
    Prefix::parse(text).is_some_and(|subnet| subnet.masked() == subnet)
});
pub(super) const SUBNET_FILTER: &Format = &text("a subnet or an IP address, after `!` to leave it out", |text| {
    let text = text.strip_prefix('!').unwrap_or(text);
    Prefix::parse(text).is_some() || Addr::parse(text).is_some()
});
pub(super) const HOST_AND_PORT: &Format =
    &text("a host and port, such as 10.0.0.1:8080", |text| go::net::split_host_port(text).is_some());

pub(super) const ENDPOINT: &Format =
    &text("a URL with a host, and a port from 1 to 65535 if it has one", |text| url_is(text, url::Url::is_endpoint));
pub(super) const WEB_URL: &Format = &text("an http or https URL", |text| has_scheme(text, &["http", "https"]));
pub(super) const URL_WITH_HOST: &Format =
    &text("a URL with a host", |text| url_is(text, |url| !url.hostname().is_empty()));
pub(super) const URL_WITHOUT_PATH: &Format = &text("a URL without a path", |text| url_is(text, has_no_path));
pub(super) const SOCKET_URL: &Format = &text("a tcp or udp URL", |text| has_scheme(text, &["tcp", "udp"]));

pub(super) const NOT_NEGATIVE: &Format = &text("zero or more", |text| !text.starts_with('-'));
pub(super) const TEN_SECONDS_OR_MORE: &Format = &text("10s or more", |text| {
    go::duration::parse(text).is_some_and(|nanoseconds| nanoseconds == 0 || nanoseconds >= 10_000_000_000)
});
pub(super) const NOT_EMPTY: &Format = &text("more than an empty string", |text| !text.is_empty());
pub(super) const ABSOLUTE_PATH: &Format = &text("an absolute path", |text| text.starts_with('/'));

pub(super) const BASE64_OF_32_BYTES: &Format =
    &text("32 bytes in base64", |text| go::base64::decode(text).is_some_and(|bytes| bytes.len() == 32));
pub(super) const PEM: &Format = &text("a PEM block", |text| keys::is(keys::Form::Pem, text));
pub(super) const PEM_CERTIFICATES: &Format =
    &text("one or more PEM blocks, all of them certificates", |text| keys::is(keys::Form::PemCertificates, text));
pub(super) const CERTIFICATE: &Format =
    &text("an X.509 certificate in PEM", |text| keys::is(keys::Form::Certificate, text));
pub(super) const PRIVATE_KEY: &Format =
    &text("an RSA, EC or Ed25519 private key in PEM", |text| keys::is(keys::Form::PrivateKey, text));

pub(super) const SUBDOMAIN: &Format = &text("a lower-case DNS name of at most 253 characters", is_subdomain);
pub(super) const QUALIFIED_NAME: &Format = &text(
    "at most 63 letters, digits, `-`, `_` and `.` that start and end with a letter or digit, \
    after an optional `example.com/`",
    |text| match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    },
);

pub(super) fn url_is(text: &str, wanted: impl FnOnce(&url::Url) -> bool) -> bool {
    url::parse(text).is_some_and(|url| wanted(&url))
}

pub(super) fn has_scheme(text: &str, schemes: &[&str]) -> bool {
    url_is(text, |url| schemes.contains(&url.scheme.as_str()))
}

pub(super) fn has_no_path(url: &url::Url) -> bool {
    url.path.is_empty() || url.path == "/"
}

/// Whether all of the text is ASCII letters, digits and the `extra` characters.
pub(super) fn is_made_of(text: &str, extra: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

pub(super) fn is_lower_case(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_uppercase())
}

fn is_word(text: &str, inner: &str) -> bool {
    let solid = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(solid) && text.ends_with(solid) && is_made_of(text, inner)
}

pub(super) fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "-_.")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && is_lower_case(text) && text.split('.').all(|label| is_word(label, "-"))
}
