//! Where the server listens.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::num::NonZeroU32;

use socket2::{Domain, Socket, Type};

use super::{Error, dhcp, tftp};

/// Of the HTTP server. It needs no root.
pub const DEFAULT_PORT: u16 = 8080;
const BACKLOG: i32 = 1024;

/// Where to serve. With DHCP, `interface` or `address` must pick one interface: talforge never guesses.
#[derive(Clone, Debug, Default)]
pub struct Listen {
    /// The one interface to serve. A specific `address` names its own.
    pub interface: Option<String>,
    /// Of the HTTP server.
    pub address: Option<SocketAddr>,
    /// No proxyDHCP and no TFTP, whose ports need root.
    pub http_only: bool,
}

/// Bound before any asset is fetched, so that a missing right or a busy port shows at once.
pub struct Sockets {
    pub(super) http: TcpListener,
    pub(super) pxe: Option<PxeSockets>,
    address: SocketAddr,
}

pub(super) struct PxeSockets {
    pub interface: String,
    pub http: SocketAddrV4,
    pub discover: UdpSocket,
    pub confirm: UdpSocket,
    pub tftp: UdpSocket,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Interface {
    name: String,
    index: Option<NonZeroU32>,
    address: Ipv4Addr,
}

impl Sockets {
    /// Nothing is answered until the sockets are given to [`super::Offer::serve`].
    pub fn bind(listen: &Listen) -> Result<Self, Error> {
        let wanted = listen.address.unwrap_or((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into());
        let interface = match listen {
            Listen { http_only: true, interface: None, .. } => None,
            _ => Some(choose_interface(interfaces()?, listen.interface.as_deref(), wanted.ip())?),
        };
        let wanted = interface.as_ref().map_or(wanted, |interface| (interface.address, wanted.port()).into());
        let (http, address) = tcp(wanted).map_err(|source| {
            let advice = match source.kind() {
                io::ErrorKind::PermissionDenied | io::ErrorKind::AddrInUse => " (--listen picks another port)",
                _ => "",
            };
            Error::Bind { protocol: "HTTP", address: wanted, advice, source }
        })?;
        let pxe = match interface {
            Some(interface) if !listen.http_only => Some(PxeSockets::bind(interface, address.port())?),
            _ => None,
        };
        Ok(Self { http, pxe, address })
    }

    /// With the port that the system chose, if 0 was asked for. The host may be unspecified.
    pub fn http_address(&self) -> SocketAddr {
        self.address
    }

    /// The interface on which proxyDHCP answers, if it does.
    pub fn pxe_interface(&self) -> Option<&str> {
        self.pxe.as_ref().map(|pxe| pxe.interface.as_str())
    }
}

impl PxeSockets {
    fn bind(interface: Interface, http_port: u16) -> Result<Self, Error> {
        let bind = |protocol, ip, port| {
            let address = SocketAddr::from((ip, port));
            udp(address, &interface).map_err(|source| {
                let advice = match source.kind() {
                    io::ErrorKind::PermissionDenied => " (run as root, or with --http-only)",
                    io::ErrorKind::AddrInUse => " (beside another PXE server, use --http-only)",
                    _ => "",
                };
                Error::Bind { protocol, address, advice, source }
            })
        };
        // Bound to the broadcast address, we take no renewal away from a DHCP server on this same machine.
        let broadcasts = if cfg!(target_os = "linux") { Ipv4Addr::BROADCAST } else { Ipv4Addr::UNSPECIFIED };
        Ok(Self {
            discover: bind("proxyDHCP", broadcasts, dhcp::SERVER_PORT)?,
            confirm: bind("proxyDHCP", interface.address, dhcp::BOOT_PORT)?,
            tftp: bind("TFTP", interface.address, tftp::PORT)?,
            http: SocketAddrV4::new(interface.address, http_port),
            interface: interface.name,
        })
    }

    #[cfg(test)]
    pub fn on_loopback(http_port: u16) -> Self {
        let bind = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let http = SocketAddrV4::new(Ipv4Addr::LOCALHOST, http_port);
        Self { interface: "lo".into(), http, discover: bind(), confirm: bind(), tftp: bind() }
    }
}

fn tcp(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(cfg!(unix))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from(socket);
    listener.local_addr().map(|bound| (listener, bound))
}

fn udp(address: SocketAddr, interface: &Interface) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    // A broadcast address belongs to no interface, so the socket is tied to one, or it would answer on every network.
    // The port is shared with any DHCP server on this machine.
    if address.port() == dhcp::SERVER_PORT {
        socket.set_reuse_address(true)?;
        socket.set_broadcast(true)?;
        bind_to_interface(&socket, interface.index.ok_or(io::ErrorKind::NotFound)?)?;
    }
    socket.bind(&address.into())?;
    Ok(socket.into())
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn bind_to_interface(socket: &Socket, index: NonZeroU32) -> io::Result<()> {
    socket.bind_device_by_index_v4(Some(index))
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn bind_to_interface(_: &Socket, _: NonZeroU32) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this system can only serve with --http-only"))
}

fn interfaces() -> Result<Vec<Interface>, Error> {
    let all = if_addrs::get_if_addrs().map_err(Error::Interfaces)?.into_iter();
    let with_ipv4 = all.filter_map(|found| match found.ip() {
        IpAddr::V4(address) => {
            Some(Interface { index: found.index.and_then(NonZeroU32::new), name: found.name, address })
        }
        IpAddr::V6(_) => None,
    });
    Ok(with_ipv4.collect())
}

/// Never guesses: answering DHCP on the wrong network is somebody else's outage.
fn choose_interface(all: Vec<Interface>, name: Option<&str>, ip: IpAddr) -> Result<Interface, Error> {
    let ip = Some(ip).filter(|ip| !ip.is_unspecified());
    let problem = match (name, ip) {
        (None, None) => "name the interface to boot machines on, with --interface".to_owned(),
        (Some(name), None) => format!("there is no interface {name} with an IPv4 address"),
        (None, Some(ip)) => format!("no interface has the IPv4 address {ip}"),
        (Some(name), Some(ip)) => format!("there is no interface {name} with the IPv4 address {ip}"),
    };
    let fits = |it: &&Interface| name.is_none_or(|name| it.name == name) && ip.is_none_or(|ip| it.address == ip);
    if (name.is_some() || ip.is_some())
        && let Some(chosen) = all.iter().find(fits)
    {
        return Ok(chosen.clone());
    }
    let known: Vec<String> = all.iter().map(|it| format!("{} ({})", it.name, it.address)).collect();
    Err(Error::NoInterface { problem, known: if known.is_empty() { "none".into() } else { known.join(", ") } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interface_is_named_or_follows_from_the_address() {
        let interface =
            |name: &str, last| Interface { name: name.into(), index: None, address: [10, 0, 0, last].into() };
        let choose = |(name, ip): (Option<&str>, &str)| {
            let all = vec![interface("eth0", 1), interface("eth1", 2)];
            choose_interface(all, name, ip.parse().unwrap()).map_or_else(|error| error.to_string(), |it| it.name)
        };
        let asked = [(Some("eth1"), "0.0.0.0"), (None, "10.0.0.2"), (None, "0.0.0.0"), (Some("eth0"), "10.0.0.2")];
        insta::assert_snapshot!(asked.map(choose).join("\n"), @r"
        eth1
        eth1
        name the interface to boot machines on, with --interface. This machine has: eth0 (10.0.0.1), eth1 (10.0.0.2)
        there is no interface eth0 with the IPv4 address 10.0.0.2. This machine has: eth0 (10.0.0.1), eth1 (10.0.0.2)
        ");
    }
}
