//! The address of an Image Factory, and the names of what it serves.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::SchematicId;
use crate::identity::is_name;
use crate::{Platform, Version};

const PUBLIC: &str = "factory.talos.dev";

/// The `factory` setting: a host or a URL. Credentials in the URL are kept, and never shown.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Factory {
    secure: bool,
    /// Host, port and path, as they begin an image reference.
    registry: String,
    credentials: Option<(String, String)>,
}

/// The address itself is left out, since it may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}: an address looks like `factory.example.com` or `https://factory.example.com:8443`")]
pub struct FactoryError(&'static str);

impl Factory {
    /// Host, port and path, without a scheme or credentials: `factory.example.com:8443/talos`.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// Whether it is Sidero Labs' own, which is the default.
    pub fn is_public(&self) -> bool {
        self.registry == PUBLIC
    }

    /// The user name and password from the URL.
    pub fn credentials(&self) -> Option<(&str, &str)> {
        self.credentials.as_ref().map(|(user, password)| (user.as_str(), password.as_str()))
    }

    /// The reference of the image that installs and upgrades Talos.
    pub fn installer(&self, platform: Platform, secureboot: bool, schematic: &SchematicId, talos: &Version) -> String {
        let platform = platform.facts().lower_case_name.unwrap_or(platform.name());
        let secureboot = if secureboot { "-secureboot" } else { "" };
        format!("{}/{platform}-installer{secureboot}/{schematic}:{talos}", self.registry)
    }
}

impl Default for Factory {
    fn default() -> Self {
        Self { secure: true, registry: PUBLIC.to_owned(), credentials: None }
    }
}

impl FromStr for Factory {
    type Err = FactoryError;

    fn from_str(text: &str) -> Result<Self, FactoryError> {
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        let (credentials, rest) = match rest.rsplit_once('@') {
            Some((credentials, rest)) => (Some(credentials.split_once(':').unwrap_or((credentials, ""))), rest),
            None => (None, rest),
        };
        let rest = rest.trim_end_matches('/');
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let authority = authority.to_ascii_lowercase();
        let host = host_of(&authority)?;
        if !path.split('/').skip(1).all(is_name) {
            return Err(FactoryError("the path is not valid"));
        }
        let secure = match scheme.map(str::to_ascii_lowercase).as_deref() {
            Some("https") => true,
            Some("http") => false,
            Some(_) => return Err(FactoryError("the scheme is neither https nor http")),
            // As container runtimes do.
            None => !(host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())),
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = credentials.map(|(user, password)| (decode(user), decode(password)));
        Ok(Self { secure, registry: format!("{authority}{path}"), credentials })
    }
}

/// The host of `host:port`, without the brackets of an IPv6 address.
fn host_of(authority: &str) -> Result<&str, FactoryError> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !authority.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    };
    if port.is_some_and(|port| port.starts_with('+') || !matches!(port.parse::<u16>(), Ok(1..))) {
        return Err(FactoryError("the port is not valid"));
    }
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) if address.parse::<std::net::Ipv6Addr>().is_ok() => Ok(address),
        None if is_name(host) => Ok(host),
        _ => Err(FactoryError("the host is not valid")),
    }
}

/// The URL, with no credentials and no final slash.
impl fmt::Display for Factory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.secure { "https" } else { "http" }, self.registry)
    }
}

impl fmt::Debug for Factory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Factory({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Schematic;

    #[test]
    fn reads_hosts_and_urls() {
        for (text, url) in [
            ("factory.example.com", "https://factory.example.com"),
            ("HTTPS://Factory.example.com:8443/", "https://factory.example.com:8443"),
            ("http://10.0.0.1/talos/", "http://10.0.0.1/talos"),
            ("127.0.0.1:8080", "http://127.0.0.1:8080"),
            ("[fd00::1]", "https://[fd00::1]"),
        ] {
            assert_eq!(text.parse::<Factory>().unwrap().to_string(), url);
        }
        for text in ["", "ftp://a", "a b", "a:0", "a:99999", "a/../b", "a?b", "https://", "fd00::1", "a/b\nc"] {
            assert!(text.parse::<Factory>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn credentials_stay_out_of_every_name() {
        let factory: Factory = "https://me:p%40ss%@factory.example.com".parse().unwrap();
        assert_eq!(factory.credentials(), Some(("me", "p@ss%")));
        assert_eq!(format!("{factory:?}"), "Factory(https://factory.example.com)");
        let installer =
            factory.installer(Platform::Azure, true, Schematic::default().id(), &"v1.14.1".parse().unwrap());
        insta::assert_snapshot!(installer, @"factory.example.com/azure-installer-secureboot/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.14.1");
    }
}
