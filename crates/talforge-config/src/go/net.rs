//! Go's older `net` parsers. Unlike `netip`, they take no zones, and let a prefix length start with zeros.

use std::net::IpAddr;

/// `net.ParseIP`, which takes no zone and no IPv4 part with a leading zero.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    text.parse().ok()
}

/// The address, which may have host bits, and the prefix length.
pub fn parse_cidr(text: &str) -> Option<(IpAddr, u8)> {
    let (address, length) = text.split_once('/')?;
    if length.starts_with('+') {
        return None;
    }
    let (address, length) = (parse_ip(address)?, length.parse::<u8>().ok()?);
    (length <= if address.is_ipv4() { 32 } else { 128 }).then_some((address, length))
}

/// Either part may be empty, and the port need not be a number.
pub fn split_host_port(text: &str) -> Option<(&str, &str)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?,
        None if host.contains(':') => return None,
        None => host,
    };
    (!host.contains(['[', ']']) && !port.contains(['[', ']'])).then_some((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefix_lengths_may_start_with_zeros() {
        assert_eq!(parse_cidr("10.0.0.1/024"), Some(([10, 0, 0, 1].into(), 24)));
        for text in ["10.0.0.1/33", "10.0.0.1/+8", "10.0.0.1/", "10.0.0.01/8", "fe80::1%eth0/64"] {
            assert_eq!(parse_cidr(text), None, "{text}");
        }
    }

    #[test]
    fn ipv6_hosts_need_brackets() {
        assert_eq!(split_host_port("[fd00::1]:80"), Some(("fd00::1", "80")));
        assert_eq!(split_host_port(":http"), Some(("", "http")));
        for text in ["fd00::1:80", "[fd00::1]", "host", "[a]b:1", "a]:1"] {
            assert_eq!(split_host_port(text), None, "{text}");
        }
    }
}
