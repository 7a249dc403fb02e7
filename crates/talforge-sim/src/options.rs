//! What to simulate.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use sha2::{Digest, Sha256};
use talforge_config::Version;
use talforge_secrets::pki::Identity;

use crate::image::Image;

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// What [`crate::Simulator::start`] starts. The default has no machines, and a speed that suits tests.
#[derive(Clone, Debug)]
pub struct Options {
    /// Their names should differ, since a name finds only the first.
    pub machines: Vec<Machine>,
    /// By default, a simulated one on a free port.
    pub kubernetes: Kubernetes,
    /// How many times faster than real machines, on which a reboot takes some 40 s. A try timeout is never scaled.
    pub speed: f64,
    /// One round trip. A call costs one, and a new connection three more.
    pub latency: Duration,
}

impl Options {
    /// The values that `speed` may have.
    pub const SPEEDS: std::ops::RangeInclusive<f64> = 0.01..=1e6;
}

impl Default for Options {
    fn default() -> Self {
        let kubernetes = Kubernetes::Simulated(ANY_PORT);
        Self { machines: Vec::new(), kubernetes, speed: 1000.0, latency: Duration::ZERO }
    }
}

/// Where the cluster's Kubernetes API is. Port 0 asks the system for a free one.
#[derive(Clone, Debug)]
pub enum Kubernetes {
    /// Served here, while a control plane runs an API server and etcd has a quorum.
    Simulated(SocketAddr),
    /// Served here at all times, with this CA, whatever the machines do.
    Alone {
        /// On loopback.
        address: SocketAddr,
        /// Signs its certificate, and those of its clients.
        authority: Identity,
    },
    /// A real API server that trusts the cluster's CA. The machines act as its kubelets.
    #[cfg(feature = "real-kubernetes")]
    External(SocketAddr),
}

/// One machine, before it has a config.
#[derive(Clone, Debug)]
pub struct Machine {
    /// Its name in the simulator and its record. The hostname comes from the config.
    pub name: String,
    /// Port 0 asks the system for a free one.
    pub address: SocketAddr,
    /// Where it answers in maintenance mode, if that is elsewhere.
    pub maintenance_address: Option<SocketAddr>,
    /// Where its own API server answers, beside the cluster's endpoint. Only a simulated Kubernetes has one.
    pub api_server_address: Option<SocketAddr>,
    /// Host names by which it is dialled, for its certificate.
    pub aliases: Vec<String>,
    /// The release that it first boots.
    pub release: Version,
    /// The id that it reports as its extension `schematic`.
    pub schematic: Option<String>,
    /// Talos is on its disk already, as with a cloud image. Otherwise it has booted from an ISO or the network.
    pub installed: bool,
    /// It boots with SecureBoot, whatever is installed on it.
    pub secure_boot: bool,
    /// `container` for Talos in a container, which has no disks and cannot reboot.
    pub platform: String,
    /// As Talos spells it: `amd64` or `arm64`.
    pub arch: String,
    /// That of `eth0`, with colons.
    pub mac: String,
    /// As in SMBIOS. One that is mostly one digit cannot make a `nodeID` key.
    pub uuid: String,
    /// Device paths. Each may go on with `,KEY:VALUE` for `size`, `model`, `serial`, `wwid`, `transport` and
    /// `rotational`.
    pub disks: Vec<String>,
}

impl Machine {
    /// A bare-metal machine on a free loopback port, with a MAC address and a UUID that follow from its name.
    pub fn new(name: impl Into<String>, release: Version) -> Self {
        let name = name.into();
        let hash: [u8; 32] = Sha256::digest(&name).into();
        let [a, b, c, d, ..] = hash;
        Self {
            address: ANY_PORT,
            maintenance_address: None,
            api_server_address: None,
            aliases: Vec::new(),
            release,
            schematic: None,
            installed: false,
            secure_boot: false,
            platform: "metal".to_owned(),
            arch: "amd64".to_owned(),
            mac: format!("52:54:{a:02x}:{b:02x}:{c:02x}:{d:02x}"),
            uuid: uuid(hash.iter().fold(0, |number, byte| number << 8 | u128::from(*byte))),
            disks: vec!["/dev/sda".to_owned()],
            name,
        }
    }

    pub(crate) fn is_container(&self) -> bool {
        self.platform == "container"
    }

    /// What it boots while nothing is installed.
    pub(crate) fn media(&self) -> Image {
        Image { release: self.release.clone(), schematic: self.schematic.clone(), secure_boot: self.secure_boot }
    }
}

pub(crate) fn uuid(number: u128) -> String {
    let digits = format!("{number:032x}");
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-")
}

pub(crate) fn random_uuid() -> String {
    uuid(fastrand::u128(..))
}
