//! How a machine is found and recognised: its address, MAC and UUID.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

/// The port of the Talos API. At any other port, an address is a forwarder's and says nothing about the machine
/// behind it.
pub const TALOS_PORT: u16 = 50000;

/// A host name or IP address, with a port unless it is [`TALOS_PORT`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    /// None if none was written, which means [`TALOS_PORT`].
    pub port: Option<u16>,
}

/// The text is no [`Address`].
#[derive(Debug, thiserror::Error)]
#[error("expected a host or host:port, such as 10.0.0.11, cp-1.example.com:50000 or [fd00::11]:50000")]
pub struct InvalidAddress;

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        if let Ok(ip) = text.parse::<Ipv6Addr>() {
            return Ok(Self { host: ip.to_string(), port: None });
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|&port| port > 0).ok_or(InvalidAddress)?))
            }
            _ => (text, None),
        };
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(inner) => inner.parse::<Ipv6Addr>().map_err(|_| InvalidAddress)?.to_string(),
            None if is_host(host) => host.to_owned(),
            None => return Err(InvalidAddress),
        };
        Ok(Self { host, port })
    }
}

fn is_host(text: &str) -> bool {
    // A mistyped IPv4 address must not pass for a host name.
    if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return text.parse::<std::net::Ipv4Addr>().is_ok();
    }
    is_name(text)
}

/// Whether `text` is safe as a file name, in a URL and on a command line.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// Whether two names of a machine, Node or etcd member agree. Each of them may or may not carry the domain.
pub fn is_same_host(one: &str, other: &str) -> bool {
    match (one.split_once('.'), other.split_once('.')) {
        (Some((label, _)), None) => label.eq_ignore_ascii_case(other),
        (None, Some((label, _))) => label.eq_ignore_ascii_case(one),
        _ => one.eq_ignore_ascii_case(other),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            None => f.write_str(&self.host),
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
        }
    }
}

/// A MAC in lower case with colons, from any of the usual spellings.
pub fn normal_mac(text: &str) -> Option<String> {
    let lengths: Vec<usize> = text.split([':', '-', '.']).map(str::len).collect();
    let usual = matches!(lengths[..], [12] | [4, 4, 4] | [2, 2, 2, 2, 2, 2]);
    if usual { regroup(text, &[2; 6], ":") } else { None }
}

/// A UUID in lower case with dashes. Windows prints one in braces.
pub fn normal_uuid(text: &str) -> Option<String> {
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    if text.contains([':', '.']) { None } else { regroup(bare, &[8, 4, 4, 4, 12], "-") }
}

fn regroup(text: &str, lengths: &[usize], separator: &str) -> Option<String> {
    let digits = text.replace([':', '-', '.'], "").to_ascii_lowercase();
    if digits.len() != lengths.iter().sum::<usize>() || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let mut digits = digits.chars();
    Some(lengths.iter().map(|&length| digits.by_ref().take(length).collect()).collect::<Vec<String>>().join(separator))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_back() {
        for text in ["10.0.0.1", "10.0.0.1:50001", "cp-1.example.com", "fd00::1", "[fd00::1]:50000"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        assert_eq!("[FD00:0::1]".parse::<Address>().unwrap().host, "fd00::1");
        for text in ["", "10.0.0.256", "10.0.0.1/24", "a:0", "a:65536", "https://a", "a b", "-x", "[a]:1", "a:1,b:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn macs_come_in_any_spelling() {
        for text in ["52:54:00:AB:cd:11", "52-54-00-AB-CD-11", "5254.00ab.cd11", "525400abcd11"] {
            assert_eq!(normal_mac(text).as_deref(), Some("52:54:00:ab:cd:11"));
        }
        for text in ["", "52:54:00:ab:cd", "52:54:00:ab:cd:1g", "5:254:00:ab:cd:11", "é2:54:00:ab:cd:1"] {
            assert_eq!(normal_mac(text), None);
        }
    }

    #[test]
    fn uuids_come_in_any_spelling() {
        let normal = "4c4c4544-0042-3510-8054-b4c04f4b4d32";
        for text in [normal, "{4C4C4544-0042-3510-8054-B4C04F4B4D32}", "4c4c4544004235108054b4c04f4b4d32"] {
            assert_eq!(normal_uuid(text).as_deref(), Some(normal));
        }
        assert_eq!(normal_uuid("4c4c4544"), None);
    }
}
