//! Where a machine's Talos API answers.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use rustls::pki_types::ServerName;
use talforge_config::identity::{self, TALOS_PORT};

use crate::InvalidInput;

/// A host name or IP address, with a port that is 50000 unless given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    host: ServerName<'static>,
    port: u16,
}

impl Address {
    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> String {
        self.host.to_str().into_owned()
    }

    /// At any port but Talos's own, the address is a forwarder's and says nothing about the machine behind it.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn server_name(&self) -> ServerName<'static> {
        self.host.clone()
    }

    pub(crate) fn authority(&self) -> String {
        match self.host() {
            host if host.contains(':') => format!("[{host}]:{}", self.port),
            host => format!("{host}:{}", self.port),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().into(), port: address.port() }
    }
}

/// Fails for a host that TLS cannot name, such as one with an empty label.
impl TryFrom<&identity::Address> for Address {
    type Error = InvalidInput;

    fn try_from(address: &identity::Address) -> Result<Self, InvalidInput> {
        let host = address.host.clone().try_into().map_err(|_| invalid(&address.to_string()))?;
        Ok(Self { host, port: address.port.unwrap_or(TALOS_PORT) })
    }
}

impl FromStr for Address {
    type Err = InvalidInput;

    fn from_str(text: &str) -> Result<Self, InvalidInput> {
        let address: identity::Address = text.parse().map_err(|_| invalid(text))?;
        Self::try_from(&address).map_err(|_| invalid(text))
    }
}

fn invalid(text: &str) -> InvalidInput {
    InvalidInput(format!("{text:?} is not an address: write HOST, HOST:PORT or [IPV6]:PORT"))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&if self.port == TALOS_PORT { self.host() } else { self.authority() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_optional_for_every_kind_of_host() {
        for (text, authority, shown) in [
            ("10.0.0.1", "10.0.0.1:50000", "10.0.0.1"),
            ("10.0.0.1:7", "10.0.0.1:7", "10.0.0.1:7"),
            ("cp-1.example:50000", "cp-1.example:50000", "cp-1.example"),
            ("fd00::1", "[fd00::1]:50000", "fd00::1"),
            ("[fd00::1]", "[fd00::1]:50000", "fd00::1"),
            ("[fd00::1]:7", "[fd00::1]:7", "[fd00::1]:7"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.authority().as_str(), address.to_string().as_str()), (authority, shown));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", ":1", "a:", "a:0", "a:65536", "https://a", "10.0.0.1/24", "a b", "[a]", "10.0.0.256", "a..b"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
