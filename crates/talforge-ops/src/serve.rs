//! Booting machines over the network: for as long as the user likes, or beside `up`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use talforge_boot::pxe::{self, Listen, Loaders, Offer, Server, Sockets};
use talforge_config::{Config, Diagnostic, Diagnostics, Platform};
use talforge_project::{Node, Project, Selection};
use talforge_rollout::{Cluster, Leases, Timing};
use tokio::task::JoinSet;

use crate::{Error, Event, Ops, Result};

/// A server that has its ports and does not answer yet.
///
/// It is made first, so that a port that is taken or needs root shows before any download or question.
pub struct Listener {
    sockets: Sockets,
    loaders: Loaders,
}

/// A server that has all that it is going to serve.
pub struct Prepared {
    ops: Ops,
    project: Arc<Project>,
    nodes: Vec<Node>,
    listener: Listener,
    offer: Offer,
    /// By node: the SMBIOS serial number that points a nocloud machine to its config here.
    pub serials: BTreeMap<String, String>,
}

/// A server that answers until it is dropped.
pub struct Serving {
    ops: Ops,
    server: Server,
    /// The question to the cluster, until it is answered.
    silent_members: Option<std::pin::Pin<Box<dyn Future<Output = Vec<String>>>>>,
}

impl Listener {
    /// `ipxe` is the folder of iPXE's programs, if they are not where the system has them.
    pub fn bind(listen: &Listen, ipxe: Option<&Path>) -> Result<Self> {
        let loaders = Loaders::find(ipxe).map_err(talforge_boot::Error::Io)?;
        match Sockets::bind(listen) {
            Ok(sockets) => Ok(Self { sockets, loaders }),
            Err(error @ pxe::Error::NoInterface { .. }) => Err(Error::Usage(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    /// The URL of its HTTP side, without a path.
    pub fn origin(&self) -> String {
        format!("http://{}", self.sockets.http_address())
    }

    /// Where it answers DHCP and TFTP, if it does.
    pub fn interface(&self) -> Option<&str> {
        self.sockets.pxe_interface()
    }
}

impl Ops {
    /// Fetches what the picked nodes boot from, and renders their configs if those are to be served too.
    pub async fn prepare_serving(
        &self,
        bind: impl FnOnce() -> Result<Listener>,
        nodes: &Selection,
        with_configs: bool,
    ) -> Result<Prepared> {
        let (mut project, store, listener) = (self.project()?, self.store()?, bind()?);
        // A config has to name the installer by the factory's id.
        if with_configs && store.register_installers(project.select(nodes)?).await? {
            project = self.project()?;
        }
        let nodes = project.select(nodes)?;
        let configs = if with_configs { self.served_configs(&project, &nodes, &listener)? } else { Vec::new() };
        let mut offer = Offer::prepare(&project, &nodes, &store).await?;
        let mut serials = BTreeMap::new();
        for (node, config) in configs {
            let serial = offer.add_config(node, &config, project.secrets()?, &listener.origin())?;
            serials.extend(serial.map(|serial| (node.name.clone(), serial)));
        }
        let nodes = nodes.into_iter().cloned().collect();
        Ok(Prepared { ops: self.clone(), project, nodes, listener, offer, serials })
    }

    /// Serves `nodes`, which are about to be installed, until what it returns is dropped.
    pub(crate) async fn serve_behind(
        &self,
        listener: Listener,
        project: &Project,
        nodes: &[&Node],
    ) -> Result<JoinSet<()>> {
        let mut offer = Offer::prepare(project, nodes, &self.store()?).await?;
        offer.await_installs();
        self.announce(&listener, nodes);
        let (mut server, sink) = (offer.serve(listener.sockets, listener.loaders)?, self.sink.clone());
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Some(event) = server.next_event().await {
                sink(Event::Note(&event.to_string()));
            }
        });
        Ok(task)
    }

    /// The configs of the nodes that can fetch one.
    fn served_configs<'a>(
        &self,
        project: &Project,
        nodes: &[&'a Node],
        listener: &Listener,
    ) -> Result<Vec<(&'a Node, Config)>> {
        let (mut served, mut warnings) = (Vec::new(), Diagnostics::default());
        for &node in nodes {
            match Offer::obstacle_to_config(node) {
                None => served.push(node),
                Some(_) if node.pool => {}
                Some(obstacle) => {
                    let message = format!("no config is served to this node: {obstacle}");
                    warnings.push(Diagnostic::warning(None, message).node(&node.name));
                }
            }
        }
        self.report(&warnings.grouped());
        let has_nocloud = served.iter().any(|node| node.settings.platform == Platform::Nocloud);
        if has_nocloud && listener.sockets.http_address().ip().is_unspecified() {
            let mistake = "a nocloud machine has to be told this server's address: give it with --listen";
            return Err(Error::Usage(mistake.to_owned()));
        }
        let fleet = project.render_linted(&served)?;
        self.report(&fleet.warnings);
        self.note("warning: configs are served in clear text, to whoever asks with a listed MAC or UUID");
        Ok(served.into_iter().zip(fleet.items.into_iter().map(|rendered| rendered.config)).collect())
    }

    /// Says what is served, and what cannot be.
    fn announce(&self, listener: &Listener, nodes: &[&Node]) {
        let (known, unknown): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|node| Offer::recognises(node));
        let warning = Diagnostic::warning(None, "a node with no `mac` or `uuid` cannot boot from the network");
        let unknown = unknown.iter().filter(|node| !node.pool && node.settings.libvirt.is_none());
        self.report(&unknown.map(|node| warning.clone().node(&node.name)).collect::<Diagnostics>().grouped());

        let (machines, origin) = (talforge_config::count(known.len(), "machine"), listener.origin());
        let Some(interface) = listener.interface() else {
            return self.note(format!("Serving {machines} at {origin}/boot.ipxe"));
        };
        let arches: BTreeSet<_> = known.iter().map(|node| node.settings.arch).collect();
        for firmware in arches.into_iter().flat_map(|arch| listener.loaders.missing(arch)) {
            let message =
                format!("there is no iPXE program for {firmware}, so only cards with iPXE built in will boot");
            self.report(&[Diagnostic::warning(None, message).help("install the ipxe package, or give --ipxe DIR")]);
        }
        self.note(format!("Serving {machines} on {interface}: proxyDHCP, TFTP and {origin}"));
    }
}

impl Prepared {
    /// Where it is going to answer.
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Says what it serves, and begins to answer.
    pub fn start(self) -> Result<Serving> {
        let Self { ops, project, nodes, listener, offer, .. } = self;
        ops.announce(&listener, &nodes.iter().collect::<Vec<_>>());
        let server = offer.serve(listener.sockets, listener.loaders)?;
        Ok(Serving { ops, server, silent_members: Some(Box::pin(silent_members(project, nodes))) })
    }
}

impl Serving {
    /// The next thing that a machine did. `None` once the server has stopped.
    pub async fn next_event(&mut self) -> Option<pxe::Event> {
        // The cluster is asked beside the serving, since machines that are off take their whole timeout to not answer.
        if let Some(question) = &mut self.silent_members {
            let names = tokio::select! {
                event = self.server.next_event() => return event,
                names = question => names,
            };
            self.silent_members = None;
            for name in names {
                self.server.presume_installed(&name);
                self.ops.note(format!("{name}: does not answer, but Kubernetes knows it, so it counts as installed"));
            }
        }
        self.server.next_event().await
    }
}

/// The nodes that are off but have joined the cluster, and so must boot from their disks. Serving goes on without a
/// cluster or the key to its secrets.
async fn silent_members(project: Arc<Project>, nodes: Vec<Node>) -> Vec<String> {
    let nodes: Vec<&Node> = nodes.iter().filter(|node| node.address.is_some() && Offer::recognises(node)).collect();
    let Ok(cluster) = Cluster::new(&project, &nodes, &Leases::new(), Timing::default()) else { return Vec::new() };
    let seen = cluster.status().await.nodes;
    seen.into_iter().filter(|node| !node.answers && node.kubelet.is_some()).map(|node| node.name).collect()
}
