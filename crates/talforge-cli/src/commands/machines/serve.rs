//! `talforge serve`, and the same server behind `up --pxe`.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use talforge_boot::Store;
use talforge_boot::pxe::{self, DEFAULT_PORT, Listen, Loaders, Offer, Sockets};
use talforge_config::{Diagnostic, Platform};
use talforge_project::{Node, Project};
use tokio::task::JoinSet;

use crate::commands::image::StoreArgs;
use crate::context::{Context, Exit, Outcome};
use crate::report::{count, usage};
use crate::selection::Nodes;
use crate::signal::stop_signal;

/// Boot the listed machines over the network, into maintenance mode
///
/// Runs proxyDHCP beside the network's own DHCP server, TFTP and HTTP until it is stopped. A machine that is listed by
/// `mac` or `uuid` gets its node's kernel, initramfs and arguments. One that is installed boots from its disk. An
/// unknown one is logged and left alone.
#[derive(Args)]
#[command(after_help = "Examples:\n  sudo talforge serve --interface eth0\n  \
    talforge serve --http-only --listen 10.0.0.2:8080")]
pub struct Serve {
    /// Also serve configs, which installs each machine as it boots. Whoever knows a listed MAC can fetch its secrets
    #[arg(long)]
    configs: bool,
    #[command(flatten)]
    network: NetworkBoot,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    store: StoreArgs,
}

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
    sockets: Sockets,
    loaders: Loaders,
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
    fn origin(&self) -> String {
        format!("http://{}", self.sockets.http_address())
    }

    /// Says what is served, and what cannot be.
    fn announce(&self, context: &Context, nodes: &[&Node]) {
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
            context.report(&[Diagnostic::warning("", message).help("install the ipxe package, or give --ipxe DIR")]);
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

fn warn_of<'a>(context: &Context, problems: impl Iterator<Item = (&'a Node, impl Into<String>)>) {
    let warnings = problems.map(|(node, problem)| Diagnostic::warning("", problem).node(&node.name));
    context.report(&warnings.collect::<talforge_config::Diagnostics>().grouped());
}

impl Serve {
    pub async fn run(self, context: &Context) -> Outcome {
        let mut project = context.project()?;
        let store = self.store.open(context, &project.dir)?;
        let listening = self.network.bind()?;
        if self.configs && store.register_installers(self.nodes.select(&project)?).await? {
            project = context.project()?;
        }
        let nodes = self.nodes.select(&project)?;
        let mut offer = Offer::prepare(&project, &nodes, &store).await?;
        let serials =
            if self.configs { add_configs(context, &project, &nodes, &mut offer, &listening)? } else { vec![] };

        let stop = stop_signal()?;
        listening.announce(context, &nodes);
        if context.json() {
            let serials: serde_json::Map<_, _> =
                serials.into_iter().map(|(node, serial)| (node, serial.into())).collect();
            let (url, interface) = (listening.origin(), listening.sockets.pxe_interface());
            context.write(format!(
                "{}\n",
                json!({"event": "listening", "url": url, "interface": interface, "serials": serials})
            ))?;
        } else {
            serials.iter().try_for_each(|(node, serial)| context.write(format!("{node} {serial}\n")))?;
        }
        let mut server = offer.serve(listening.sockets, listening.loaders)?;
        let report = async {
            while let Some(event) = server.next_event().await {
                if context.json() { context.write(format!("{}\n", event.to_json()))? } else { context.say(event) }
            }
            Ok(Exit::Done)
        };
        tokio::select! {
            outcome = report => outcome,
            () = stop => Ok(Exit::Done),
        }
    }
}

/// Gives each nocloud node with the SMBIOS serial that sends it here.
fn add_configs(
    context: &Context,
    project: &Project,
    nodes: &[&Node],
    offer: &mut Offer,
    listening: &Listening,
) -> anyhow::Result<Vec<(String, String)>> {
    let obstacle =
        |node| Some((node, format!("no config is served to this node: {}", Offer::obstacle_to_config(node)?)));
    warn_of(context, nodes.iter().copied().filter(|node| !node.pool).filter_map(obstacle));
    let served: Vec<&Node> = nodes.iter().copied().filter(|node| Offer::obstacle_to_config(node).is_none()).collect();
    let has_nocloud = served.iter().any(|node| node.settings.platform == Platform::Nocloud);
    if has_nocloud && listening.sockets.http_address().ip().is_unspecified() {
        return Err(usage("a nocloud machine has to be told this server's address: give it with --listen"));
    }
    let fleet = project.render_linted(&served)?;
    context.report(&fleet.warnings);
    context.say("warning: configs are served in clear text, to whoever asks with a listed MAC or UUID");
    let mut serials = Vec::new();
    for (node, rendered) in served.iter().zip(&fleet.items) {
        let serial = offer.add_config(node, &rendered.config, project.secrets()?, &listening.origin())?;
        serials.extend(serial.map(|serial| (node.name.clone(), serial)));
    }
    Ok(serials)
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
        for text in ["", "70000", "10.0.0", "10.0.0.2:70000"] {
            assert!(listen_address(text).is_err(), "{text}");
        }
    }
}
