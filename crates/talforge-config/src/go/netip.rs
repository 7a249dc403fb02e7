//! Go's `net/netip`: strict addresses, prefixes and address:port pairs.

use std::fmt;
use std::net::IpAddr;

/// `netip.Addr`: an address that may have a zone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Addr {
    /// Always IPv6 if there is a zone.
    pub ip: IpAddr,
    /// The `eth0` of `fe80::1%eth0`.
    pub zone: String,
}

impl Addr {
    /// A zone must not be empty, and only IPv6 may have one.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once('%') {
            None => Some(Self { ip: text.parse().ok()?, zone: String::new() }),
            Some((_, "")) => None,
            Some((ip, zone)) => Some(Self { ip: IpAddr::V6(ip.parse().ok()?), zone: zone.to_owned() }),
        }
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.zone.is_empty() { write!(f, "{}", self.ip) } else { write!(f, "{}%{}", self.ip, self.zone) }
    }
}

/// `netip.Prefix`, such as `10.0.0.5/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Prefix {
    /// With its host bits.
    pub ip: IpAddr,
    /// The length of the prefix, at most [`Self::width`].
    pub bits: u8,
}

impl Prefix {
    /// The length must have no sign and no leading zero.
    pub fn parse(text: &str) -> Option<Self> {
        let (ip, bits) = text.rsplit_once('/')?;
        let prefix = Self { ip: ip.parse().ok()?, bits: bits.parse().ok()? };
        let is_canonical = bits == "0" || bits.starts_with(|first| matches!(first, '1'..='9'));
        (is_canonical && prefix.bits <= prefix.width()).then_some(prefix)
    }

    /// The prefix that holds this address and no other.
    pub fn alone(ip: IpAddr) -> Self {
        Self { ip, bits: if ip.is_ipv4() { 32 } else { 128 } }
    }

    /// Bits in an address of this family.
    pub fn width(&self) -> u8 {
        if self.ip.is_ipv4() { 32 } else { 128 }
    }

    /// The same prefix without host bits.
    pub fn masked(&self) -> Self {
        let mask = u128::MAX.checked_shl(u32::from(self.width().saturating_sub(self.bits))).unwrap_or(0);
        let ip = match self.ip {
            IpAddr::V4(ip) => IpAddr::V4((ip.to_bits() & mask as u32).into()),
            IpAddr::V6(ip) => IpAddr::V6((ip.to_bits() & mask).into()),
        };
        Self { ip, ..*self }
    }

    /// Never true of an address of the other family.
    pub fn contains(&self, ip: IpAddr) -> bool {
        Self { ip, ..*self }.masked() == self.masked()
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.bits)
    }
}

/// `netip.AddrPort`: an address and a port, such as `[fd00::1]:80`. A host name is not allowed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AddrPort {
    /// In brackets when written, exactly if it is IPv6.
    pub addr: Addr,
    /// May be 0.
    pub port: u16,
}

impl AddrPort {
    /// The port is required, and must be a number.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let addr = Addr::parse(bracketed.unwrap_or(host)).filter(|addr| addr.ip.is_ipv6() == bracketed.is_some())?;
        Some(Self { addr, port: port_number(port)? })
    }
}

impl fmt::Display for AddrPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { addr, port } = self;
        if addr.ip.is_ipv6() { write!(f, "[{addr}]:{port}") } else { write!(f, "{addr}:{port}") }
    }
}

/// Digits alone, unlike Rust's own parser, which takes a plus sign.
pub fn port_number(text: &str) -> Option<u16> {
    if text.starts_with('+') { None } else { text.parse().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_are_strict_and_keep_host_bits() {
        let prefix = Prefix::parse("FD00:0::5/64").unwrap();
        assert_eq!([prefix.to_string(), prefix.masked().to_string()], ["fd00::5/64", "fd00::/64"]);
        assert_eq!(["10.0.0.1/024", "10.0.0.01/24", "10.0.0.1/33", "10.0.0.1"].map(Prefix::parse), [None; 4]);
        assert!(Prefix::parse("0.0.0.0/0").unwrap().contains("9.9.9.9".parse().unwrap()));
        assert!(AddrPort::parse("fd00::1:80").is_none());
    }
}
