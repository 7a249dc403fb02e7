//! All simulated state, and the rule by which it follows from a change or from the passing of time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use talforge_secrets::pki::Identity;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::Fault;
use crate::clock::Clock;
use crate::config::NodeConfig;
use crate::etcd::Etcd;
use crate::journal::Journal;
use crate::kubernetes::Store;
use crate::node::{Mode, Node};

pub struct World {
    pub clock: Clock,
    pub latency: Duration,
    pub nodes: Vec<Node>,
    pub etcd: Etcd,
    pub store: Store,
    pub journal: Journal,
    /// The CA of a Kubernetes API that depends on no machine.
    pub lone_api: Option<Identity>,
    /// While the API is up: the Kubernetes CA, with the certificates of those that are accepted too.
    pub api: watch::Sender<Option<Identity>>,
    pub api_outages: usize,
}

impl World {
    /// The latest `Latency` fault counts.
    pub fn latency_of(&self, node: usize) -> Duration {
        let mut faults = self.nodes[node].faults.iter().rev();
        let own = faults.find_map(|fault| if let Fault::Latency(latency) = fault { Some(*latency) } else { None });
        own.unwrap_or(self.latency)
    }

    /// Control planes whose API server answers.
    pub fn api_servers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.serves_kubernetes())
    }

    /// Lets everything happen that is due, until a round changes nothing.
    ///
    /// That round comes because the clock stands meanwhile. Whatever repeats for ever, such as a crashing pod or an
    /// install that starts over, has a wait in its loop that is never rushed, and so goes round at most once.
    fn settle(&mut self) {
        self.clock.tick();
        let mut changed = true;
        while changed {
            self.clock.begin_round();
            changed = self.etcd.settle(&mut self.nodes, &mut self.clock, &mut self.store, &mut self.journal);
            let has_cni = self.api_servers().any(|node| node.boot.manifests.as_ref().is_some_and(|all| all.has_cni))
                || self.store.list("daemonsets.apps", "").any(|set| set["metadata"]["name"] != "kube-proxy");
            let has_api_server = self.api_servers().next().is_some();
            for node in &mut self.nodes {
                changed |= node.advance(&mut self.clock, &mut self.etcd, &mut self.journal);
                changed |= node.run(&mut self.clock, has_api_server);
                changed |= node.boot.registration.follow_network(&mut self.clock, has_cni);
                node.report(&mut self.journal);
                node.show_face();
            }
            changed |= self.sign_for_workers();
        }
        let up = self.lone_api.is_some() || self.api_servers().next().is_some();
        let was_up = self.api.borrow().is_some();
        // The load balancer keeps its connections for as long as a server has the CAs that they began with.
        let trusts: Vec<Identity> = self.nodes.iter().filter_map(|node| node.api.borrow().clone()).collect();
        if up != was_up
            || self.lone_api.is_none() && self.api.borrow().as_ref().is_some_and(|shown| !trusts.contains(shown))
        {
            self.api.send_replace(self.lone_api.clone().or(trusts.into_iter().next()));
        }
        if up != was_up {
            self.api_outages += usize::from(!up);
            self.journal.note("kubernetes", if up { "is up" } else { "is down" });
        }
    }

    /// A worker has no CA key. Its API stays closed until the trustd of a control plane has signed for it.
    fn sign_for_workers(&mut self) -> bool {
        let signs =
            |node: &&Node| node.is_control_plane() && node.boot.services && node.face.borrow().mode != Mode::Closed;
        let signers: Vec<_> = self.nodes.iter().filter(signs).filter_map(|node| node.boot.config.clone()).collect();
        let mut signed = false;
        for node in self.nodes.iter_mut().filter(|node| node.is_reachable() && node.boot.first_config.is_some()) {
            let Some(config) = node.boot.config.as_ref().filter(|config| !config.is_control_plane()) else { continue };
            // It asks again after each change of its config, and keeps what it has until somebody signs.
            let version = node.boot.config_version;
            if node.boot.signed.as_ref().is_some_and(|(signed_for, _)| *signed_for == version) {
                continue;
            }
            let trusted = config.accepted_cas();
            let is_trusted = |signer: &NodeConfig| trusted.contains(&signer.talos_ca.certificate);
            if let Some(signer) = signers.iter().find(|signer| is_trusted(signer) && signer.token() == config.token()) {
                node.boot.signed = Some((version, signer.accepted_cas()));
                (node.boot.issuer, node.tls, signed) = (Some(signer.talos_ca.clone()), None, true);
            }
        }
        signed
    }
}

/// The world, as the tasks share it.
#[derive(Clone)]
pub struct Shared {
    world: Arc<Mutex<World>>,
    changes: watch::Sender<()>,
}

impl Shared {
    pub fn new(mut world: World) -> Self {
        world.settle();
        Self { world: Arc::new(Mutex::new(world)), changes: watch::Sender::new(()) }
    }

    /// For a look, or for a change from which nothing follows.
    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Nobody else sees the world between the change and what follows from it.
    pub fn change<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.lock();
        let result = change(&mut world);
        self.settle(&mut world);
        result
    }

    pub fn settle(&self, world: &mut World) {
        world.settle();
        self.announce();
    }

    /// Wakes those who wait for a change.
    pub fn announce(&self) {
        self.changes.send_replace(());
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Settles the world whenever a wait in it is over.
    pub async fn keep_time(self) {
        let mut changes = self.changes();
        loop {
            changes.mark_unchanged();
            let due = self.lock().clock.next_due();
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.change(|_| ()),
            }
        }
    }
}
