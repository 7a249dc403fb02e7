//! The machines' network: a bridge with DHCP, DNS, time and a gateway to the relay, and no route out.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::watch;

use super::machine;
use super::time_server::TimeServer;
use crate::workspace::output;

pub const GATEWAY: Ipv4Addr = address(1);
/// Free for a control plane to take.
pub const VIP: Ipv4Addr = address(10);
/// The one that projects name.
pub const TIME_SERVER: Ipv4Addr = address(123);
/// A config that changes to this one makes a machine ask for the time at once.
pub const SPARE_TIME_SERVER: Ipv4Addr = address(124);
/// Where `talforge serve` is expected.
pub const BOOT_PORT: u16 = 8080;
const RELAY_PORT: u16 = 5000;

pub const fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 5, 0, number)
}

/// The factory, and the mirror of every registry, as machines and talforge see them.
pub fn relay_url() -> String {
    format!("http://{GATEWAY}:{RELAY_PORT}")
}

pub struct Network {
    pub time_server: TimeServer,
    pub spare_time_server: TimeServer,
    relay_is_open: watch::Sender<bool>,
}

impl Network {
    /// Sets up this process's namespace, which must be a new one. It all lasts as long as the namespace.
    pub async fn start(relay: PathBuf, log: &Path) -> Result<Self> {
        // The commands below would otherwise change the network of the host.
        ensure!(ip("-oneline link show up")?.is_empty(), "this is not a new network namespace");
        ip("link set lo up")?;
        // A restored machine remembers the gateway's hardware address.
        ip("link add br0 address 52:54:00:00:00:01 up type bridge")?;
        for address in [GATEWAY, TIME_SERVER, SPARE_TIME_SERVER] {
            ip(&format!("address add {address}/24 dev br0"))?;
        }
        for machine in machine::ALL {
            ip(&format!("tuntap add {} mode tap", machine.tap()))?;
            ip(&format!("link set {} master br0 up", machine.tap()))?;
        }
        start_dnsmasq(log)?;

        let (relay_is_open, is_open) = watch::channel(true);
        tokio::spawn(pass_to_relay(TcpListener::bind((GATEWAY, RELAY_PORT)).await?, relay, is_open));
        Ok(Self {
            time_server: TimeServer::start((TIME_SERVER, 123).into()).await?,
            spare_time_server: TimeServer::start((SPARE_TIME_SERVER, 123).into()).await?,
            relay_is_open,
        })
    }

    /// Makes the machines' new connections to the relay wait, as a very slow registry would.
    pub fn hold_images(&self) {
        self.relay_is_open.send_replace(false);
    }

    pub fn release_images(&self) {
        self.relay_is_open.send_replace(true);
    }

    /// Makes both time servers run this much behind the host, or fall silent.
    pub fn set_time_lag(&self, lag: Option<Duration>) {
        self.time_server.set_lag(lag);
        self.spare_time_server.set_lag(lag);
    }
}

fn ip(arguments: &str) -> Result<String> {
    output(Command::new("ip").args(arguments.split(' ')))
}

/// It offers no time server: a machine would set its clock by that before it has read its config.
fn start_dnsmasq(log: &Path) -> Result<()> {
    Command::new("dnsmasq")
        .args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/", "--interface=br0"])
        .args(["--leasefile-ro", "--dhcp-authoritative", "--no-ping"])
        // For a machine whose card has iPXE, and which has nothing else to boot.
        .arg(format!("--dhcp-boot=http://{GATEWAY}:{BOOT_PORT}/boot.ipxe"))
        .arg(format!("--dhcp-range={},static,255.255.255.0,168h", address(0)))
        .args(machine::ALL.map(|machine| format!("--dhcp-host={},{}", machine.mac(), machine.address())))
        .stdin(Stdio::null())
        .stderr(fs_err::OpenOptions::new().create(true).append(true).open(log)?.into_file())
        .spawn()
        .context("cannot run dnsmasq")?;
    Ok(())
}

async fn pass_to_relay(listener: TcpListener, relay: PathBuf, is_open: watch::Receiver<bool>) {
    while let Ok((mut inside, peer)) = listener.accept().await {
        let (relay, mut is_open) = (relay.clone(), is_open.clone());
        tokio::spawn(async move {
            // talforge itself dials from the gateway, to register its schematic.
            if peer.ip() != GATEWAY {
                is_open.wait_for(|open| *open).await?;
            }
            let mut outside = UnixStream::connect(relay).await?;
            anyhow::Ok(tokio::io::copy_bidirectional(&mut inside, &mut outside).await?)
        });
    }
}
