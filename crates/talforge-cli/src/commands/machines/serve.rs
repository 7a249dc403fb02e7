//! `talforge serve`.

use std::collections::BTreeMap;

use clap::Args;
use serde_json::json;
use talforge_boot::pxe::{Offer, Server};
use talforge_config::{Config, Platform};
use talforge_project::{Node, Project};
use talforge_rollout::{Cluster, Timing};

use super::network_boot::{Listening, NetworkBoot, warn_of};
use crate::commands::image::StoreArgs;
use crate::context::{Context, Exit, Outcome};
use crate::report::usage;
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

impl Serve {
    pub async fn run(self, context: &Context) -> Outcome {
        let mut project = context.project()?;
        let store = self.store.open(context, &project.dir)?;
        let listening = self.network.bind()?;
        if self.configs && store.register_installers(self.nodes.select(&project)?).await? {
            project = context.project()?;
        }
        let nodes = self.nodes.select(&project)?;
        let configs = if self.configs { render(context, &project, &nodes, &listening)? } else { Vec::new() };
        let mut offer = Offer::prepare(&project, &nodes, &store).await?;
        let mut serials = BTreeMap::new();
        for (node, config) in configs {
            let serial = offer.add_config(node, &config, project.secrets()?, &listening.origin())?;
            serials.extend(serial.map(|serial| (node.name.as_str(), serial)));
        }

        let stop = stop_signal()?;
        listening.announce(context, &nodes);
        if context.json() {
            let (url, interface) = (listening.origin(), listening.sockets.pxe_interface());
            let event = json!({"event": "listening", "url": url, "interface": interface, "serials": serials});
            context.write(format!("{event}\n"))?;
        } else {
            serials.iter().try_for_each(|(node, serial)| context.write(format!("{node} {serial}\n")))?;
        }
        tokio::select! {
            outcome = attend(context, &project, &nodes, offer.serve(listening.sockets, listening.loaders)?) => outcome,
            () = stop => Ok(Exit::Done),
        }
    }
}

/// The configs of the nodes that can fetch one.
fn render<'a>(
    context: &Context,
    project: &Project,
    nodes: &[&'a Node],
    listening: &Listening,
) -> anyhow::Result<Vec<(&'a Node, Config)>> {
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
    Ok(served.into_iter().zip(fleet.items.into_iter().map(|rendered| rendered.config)).collect())
}

async fn attend(context: &Context, project: &Project, nodes: &[&Node], mut server: Server) -> Outcome {
    let (mut members, mut has_asked) = (std::pin::pin!(silent_members(project, nodes)), false);
    loop {
        tokio::select! {
            names = &mut members, if !has_asked => {
                has_asked = true;
                for name in names {
                    server.presume_installed(&name);
                    context.say(format_args!("{name}: does not answer, but Kubernetes knows it, so it counts as installed"));
                }
            }
            event = server.next_event() => match event {
                Some(event) if context.json() => context.write(format!("{}\n", event.to_json()))?,
                Some(event) => context.say(event),
                None => return Ok(Exit::Done),
            },
        }
    }
}

/// The nodes that are off but have joined the cluster. Serving goes on without a cluster or the key to its secrets.
async fn silent_members(project: &Project, nodes: &[&Node]) -> Vec<String> {
    let mut nodes = nodes.to_vec();
    nodes.retain(|node| node.address.is_some() && Offer::recognises(node));
    let Ok(cluster) = Cluster::new(project, &nodes, Timing::default()) else { return Vec::new() };
    let seen = cluster.observe().await.status().nodes;
    seen.into_iter().filter(|node| !node.answers && node.kubelet.is_some()).map(|node| node.name).collect()
}
