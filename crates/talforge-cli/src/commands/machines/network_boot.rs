//! The flags and sockets that `serve` and `up --pxe` share.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::Args;
use talforge_boot::Store;
use talforge_boot::pxe::{self, DEFAULT_PORT, Listen, Loaders, Offer, Sockets};
use talforge_config::{Diagnostic, Diagnostics};
use talforge_project::{Node, Project};
use tokio::task::JoinSet;

use crate::context::Context;
use crate::report::{count, usage};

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

/// A server that has its ports and does not answer yet.
pub struct Listening {
    pub(super) sockets: Sockets,
    pub(super) loaders: Loaders,
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let anywhere = text.trim_start_matches(':').parse().ok().filter(|_| !text.starts_with("::"));
    let anywhere = anywhere.map(|port: u16| (Ipv4Addr::UNSPECIFIED, port).into());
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
    pub fn bind(&self) -> anyhow::Result<Listening> {
        let loaders = Loaders::find(self.ipxe.as_deref())?;
        match Sockets::bind(&Listen {
            interface: self.interface.clone(),
            address: self.listen,
            http_only: self.http_only,
        }) {
            Ok(sockets) => Ok(Listening { sockets, loaders }),
            Err(error @ pxe::Error::NoInterface { .. }) => Err(usage(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }
}

impl Listening {
    pub(super) fn origin(&self) -> String {
        format!("http://{}", self.sockets.http_address())
    }

    /// Says what is served, and what cannot be.
    pub(super) fn announce(&self, context: &Context, nodes: &[&Node]) {
        let (known, unknown): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|node| Offer::recognises(node));
        let unknown = unknown.iter().filter(|node| !node.pool && node.settings.libvirt.is_none());
        warn_of(context, unknown.map(|node| (*node, "a node with no `mac` or `uuid` cannot boot from the network")));

        let (machines, origin) = (count(known.len(), "machine"), self.origin());
        let Some(interface) = self.sockets.pxe_interface() else {
            return context.say(format_args!("Serving {machines} at {origin}/boot.ipxe"));
        };
        let arches: BTreeSet<_> = known.iter().map(|node| node.settings.arch).collect();
        for firmware in arches.into_iter().flat_map(|arch| self.loaders.missing(arch)) {
            let message =
                format!("there is no iPXE program for {firmware}, so only cards with iPXE built in will boot");
            context.report(&[Diagnostic::warning(None, message).help("install the ipxe package, or give --ipxe DIR")]);
        }
        context.say(format_args!("Serving {machines} on {interface}: proxyDHCP, TFTP and {origin}"));
    }

    /// Serves `nodes`, which are about to be installed, until what it returns is dropped.
    pub async fn serve_behind(
        self,
        context: &Context,
        project: &Project,
        nodes: &[&Node],
        store: &Store,
    ) -> anyhow::Result<JoinSet<()>> {
        let mut offer = Offer::prepare(project, nodes, store).await?;
        offer.await_installs();
        self.announce(context, nodes);
        let (mut server, mut task) = (offer.serve(self.sockets, self.loaders)?, JoinSet::new());
        task.spawn(async move {
            while let Some(event) = server.next_event().await {
                // With standard error closed there is nobody left to tell.
                let _ = writeln!(anstream::stderr(), "{event}");
            }
        });
        Ok(task)
    }
}

pub(super) fn warn_of<'a>(context: &Context, problems: impl Iterator<Item = (&'a Node, impl Into<String>)>) {
    let warnings = problems.map(|(node, problem)| Diagnostic::warning(None, problem).node(&node.name));
    context.report(&warnings.collect::<Diagnostics>().grouped());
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
