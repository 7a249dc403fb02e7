//! The flags that `serve` and `up --pxe` share.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::Args;
use talforge_boot::pxe::{DEFAULT_PORT, Listen};
use talforge_ops::Listener;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Network boot")]
pub struct NetworkBoot {
    /// The one interface to boot machines on [default: the one that has the address of --listen]
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// Where HTTP listens: HOST:PORT, HOST or :PORT [default: port 8080 of the interface, or of all with --http-only]
    #[arg(long, value_name = "ADDRESS", value_parser = listen_address)]
    listen: Option<SocketAddr>,
    /// Run no DHCP or TFTP, and so need no root. Have your own DHCP server send iPXE to /boot.ipxe
    #[arg(long)]
    http_only: bool,
    /// The folder with undionly.kpxe and iPXE's UEFI programs [default: that of the system's iPXE package]
    #[arg(long, value_name = "DIR")]
    ipxe: Option<PathBuf>,
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix(':').unwrap_or(text).parse().ok();
    let anywhere = port.map(|port: u16| (Ipv4Addr::UNSPECIFIED, port).into());
    let bare = || Some((text.parse::<IpAddr>().ok()?, DEFAULT_PORT).into());
    let named = || {
        let found = if text.contains(':') { text.to_socket_addrs() } else { (text, DEFAULT_PORT).to_socket_addrs() };
        found.ok()?.min_by_key(SocketAddr::is_ipv6)
    };
    let mistyped = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let address = anywhere.or_else(bare).or_else(|| (!mistyped).then(named)?);
    address.ok_or_else(|| "expected an address such as 10.0.0.2:8080, 10.0.0.2 or :8080".to_owned())
}

impl NetworkBoot {
    pub fn bind(&self) -> talforge_ops::Result<Listener> {
        let listen = Listen { interface: self.interface.clone(), address: self.listen, http_only: self.http_only };
        Listener::bind(&listen, self.ipxe.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listen_address_may_leave_out_either_half() {
        for (text, address) in [
            ("10.0.0.2:81", "10.0.0.2:81"),
            ("10.0.0.2", "10.0.0.2:8080"),
            (":81", "0.0.0.0:81"),
            ("81", "0.0.0.0:81"),
            ("::1", "[::1]:8080"),
            ("[::1]:81", "[::1]:81"),
        ] {
            assert_eq!(listen_address(text).unwrap().to_string(), address);
        }
        for text in ["", "70000", "10.0.0"] {
            assert!(listen_address(text).is_err(), "{text}");
        }
    }
}
