//! The handle by which a program starts, inspects and disturbs simulated machines.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;
use talforge_api::{Address, Stage};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use crate::clock::Clock;
use crate::config::{NodeConfig, Rejection};
use crate::etcd::Etcd;
use crate::image::Image;
use crate::journal::Journal;
use crate::kubernetes::{self, Kubelets, Link, Store};
use crate::listener::Task;
use crate::node::Node;
use crate::world::{Shared, World};
use crate::{Call, Error, EtcdState, Fault, Kubernetes, Machine, NodeState, Note, Options, listener, talos};

const LONGEST_PROVISION: Duration = Duration::from_secs(120);

/// Runs on the tokio runtime that started it, until it is dropped.
pub struct Simulator {
    shared: Shared,
    link: Link,
    kubelets: Kubelets,
    kubernetes: SocketAddr,
    _tasks: JoinSet<()>,
}

/// One simulated machine.
#[derive(Clone)]
pub struct NodeHandle {
    shared: Shared,
    index: usize,
}

impl Simulator {
    /// When this returns, every machine answers in maintenance mode.
    pub async fn start(mut options: Options) -> Result<Self, Error> {
        if !Options::SPEEDS.contains(&options.speed) {
            return Err(Error::Speed);
        }
        // Each with the index of its machine. The listener of the cluster's endpoint belongs to none.
        let (mut talos_listeners, mut api_listeners) = (Vec::new(), Vec::new());
        for (index, machine) in options.machines.iter_mut().enumerate() {
            let separate = machine.maintenance_address.take().filter(|a| *a != machine.address || a.port() == 0);
            talos_listeners.push((index, listener::bind(&machine.name, &mut machine.address).await?));
            if let Some(mut address) = separate {
                talos_listeners.push((index, listener::bind(&machine.name, &mut address).await?));
                machine.maintenance_address = Some(address);
            }
            if let (Some(address), Kubernetes::Simulated(_)) = (&mut machine.api_server_address, &options.kubernetes) {
                api_listeners.push((Some(index), listener::bind(&machine.name, address).await?));
            }
        }
        let (mut kubernetes, lone_api, external) = match options.kubernetes {
            Kubernetes::Simulated(address) => (address, None, None),
            Kubernetes::Alone { address, authority } => (address, Some(authority), None),
            #[cfg(feature = "real-kubernetes")]
            Kubernetes::External(address) => (address, None, Some(address)),
        };
        let shared = Shared::new(World {
            clock: Clock::new(options.speed),
            latency: options.latency,
            nodes: options.machines.into_iter().map(Node::new).collect::<Result<_, _>>()?,
            etcd: Etcd::default(),
            store: Store::new(),
            journal: Journal::default(),
            lone_api,
            api: watch::Sender::new(None),
            api_outages: 0,
        });
        listener::require_loopback("the Kubernetes API", kubernetes)?;
        if external.is_none() {
            api_listeners.push((None, listener::bind("the Kubernetes API", &mut kubernetes).await?));
        }
        let mut servers = Vec::new();
        for (machine, listener) in api_listeners {
            servers.push(kubernetes::serve(shared.clone(), machine, listener));
        }
        for (index, listener) in talos_listeners {
            servers.push(talos::serve(shared.clone(), index, listener));
        }
        Ok(Self::spawn(Link::new(shared.clone(), external), shared, kubernetes, servers))
    }

    /// Not `async`, since each crate that awaits an `async fn` compiles it again, with the futures that it spawns.
    fn spawn(link: Link, shared: Shared, kubernetes: SocketAddr, servers: Vec<Task>) -> Self {
        let kubelets = Kubelets::new(shared.clone(), link.clone());
        let mut tasks = JoinSet::new();
        for task in servers.into_iter().chain([shared.clone().keep_time().boxed(), kubelets.clone().run().boxed()]) {
            tasks.spawn(task);
        }
        Self { shared, link, kubelets, kubernetes, _tasks: tasks }
    }

    /// The URL of the Kubernetes API.
    pub fn endpoint(&self) -> String {
        format!("https://{}", self.kubernetes)
    }

    /// In the order of [`Options::machines`].
    pub fn nodes(&self) -> impl Iterator<Item = NodeHandle> {
        let count = self.shared.lock().nodes.len();
        (0..count).map(|index| NodeHandle { shared: self.shared.clone(), index })
    }

    /// The machine of that [`Machine::name`].
    pub fn find(&self, name: &str) -> Result<NodeHandle, Error> {
        let index = self.shared.lock().nodes.iter().position(|node| node.name() == name);
        Ok(NodeHandle { shared: self.shared.clone(), index: index.ok_or_else(|| Error::UnknownMachine(name.into()))? })
    }

    /// For tests. Panics if there is no such machine.
    #[track_caller]
    pub fn node(&self, name: &str) -> NodeHandle {
        self.find(name).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Installs these machines with these configs, founds etcd if there is none, and returns when they are Ready
    /// (registered, without a CNI). It takes no simulated time and leaves no calls in the record.
    pub async fn provision(&self, configs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<(), Error> {
        let mut chosen = Vec::new();
        for (name, text) in configs {
            let node = self.find(name.as_ref())?;
            let config = NodeConfig::load(text.as_ref().as_bytes(), &node.state().release, false).map_err(
                |(Rejection::Unreadable(reason) | Rejection::Invalid(reason))| Error::Config {
                    machine: node.name(),
                    reason,
                },
            )?;
            if let Some(flaw) = config.api_server_flaw() {
                return Err(Error::Stuck(format!("the API server of {} would exit with: {flaw}", node.name())));
            }
            chosen.push((node.index, config));
        }
        let is_control_plane = |(_, config): &(usize, Arc<NodeConfig>)| config.is_control_plane();
        if !chosen.is_empty() && !chosen.iter().any(is_control_plane) && self.etcd().bootstraps == 0 {
            return Err(Error::Stuck("it has no control plane".to_owned()));
        }
        self.shared.change(|world| {
            world.clock.rushing = true;
            for (index, config) in &chosen {
                install(&mut world.nodes[*index], config);
            }
        });
        // A change of its own, since a founder must have booted with its config.
        self.shared.change(|world| {
            let founder = chosen.iter().find(|(_, config)| config.is_control_plane());
            if world.etcd.clusters.is_empty()
                && let Some((index, _)) = founder
            {
                world.etcd.found(&mut world.nodes[*index]);
            }
        });
        let late = || {
            let world = self.shared.lock();
            let late = chosen.iter().map(|(index, _)| &world.nodes[*index]).find(|node| !has_come_up(&world, node));
            late.map(|node| format!("{} is {}", node.name(), node.boot.status))
        };
        let _ = tokio::time::timeout(LONGEST_PROVISION, self.until(|| late().is_none())).await;
        self.shared.change(|world| world.clock.rushing = false);
        late().map_or(Ok(()), |reason| Err(Error::Stuck(reason)))
    }

    /// Makes simulated time stand still, but for [`Self::advance`]. No answer is delayed from then on.
    pub fn stop_clock(&self) {
        self.shared.change(|world| world.clock.stopped = true);
    }

    /// Stops the clock and moves it on by a time on a real machine. Returns once all that follows has happened.
    pub async fn advance(&self, by: Duration) {
        let end = self.shared.change(|world| {
            world.clock.stopped = true;
            world.clock.after(by)
        });
        // Time goes from one wait's end to the next, and the kubelets work in between, as they would while it runs.
        loop {
            self.kubelets.catch_up().await;
            if self.shared.lock().clock.now() >= end {
                return;
            }
            self.shared.change(|world| world.clock.step_towards(end));
        }
    }

    /// Returns once `condition` holds. It is asked again after each change in the simulator.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        let mut changes = self.shared.changes();
        while !condition() && changes.changed().await.is_ok() {}
    }

    /// Returns once the `count`-th call from now that asks for a change has been acted on. That call never gets its
    /// answer, so dropping the client now is killing it at the worst moment.
    pub fn interrupt_after(&self, count: usize) -> impl Future<Output = ()> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.shared.lock().journal.interruption = Some((count, sender));
        async {
            if receiver.await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// etcd as it is now, whether or not a client could ask it.
    pub fn etcd(&self) -> EtcdState {
        EtcdState::of(&self.shared.lock())
    }

    /// How often the last API server that answered has stopped.
    pub fn api_outages(&self) -> usize {
        self.shared.lock().api_outages
    }

    /// The calls of clients, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.lock().journal.calls.clone()
    }

    /// Also empties the record.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.shared.lock().journal.calls)
    }

    /// What has happened since the last time.
    pub fn take_notes(&self) -> Vec<Note> {
        std::mem::take(&mut self.shared.lock().journal.notes)
    }

    /// Asks the Kubernetes API, simulated or external, as an admin and off the record. Gives the HTTP status and the
    /// body. `PATCH` is a merge patch.
    pub async fn request(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let answer = self.link.request(method, path, body).await;
        // A new object may be what a machine waits for, such as a CNI.
        self.shared.change(|_| answer)
    }
}

/// Puts Talos and the config straight on the disk, and boots from it.
fn install(node: &mut Node, config: &Arc<NodeConfig>) {
    let install = if node.machine.is_container() { None } else { config.install() };
    let device = install.as_ref().and_then(|install| node.install_disk(install)).map(|drive| drive.path.clone());
    let image =
        install.and_then(|install| Image::of_installer(&install.image?)).unwrap_or_else(|| node.boot.image.clone());
    node.write_system(image, device);
    (node.disk.config, node.disk.fallback) = (Some(config.clone()), None);
    node.power_cycle();
}

/// Without a CNI a Node never turns Ready, so being registered is then enough.
fn has_come_up(world: &World, node: &Node) -> bool {
    let status = &node.boot.status;
    let without_cni = world.api_servers().all(|node| node.boot.manifests.as_ref().is_none_or(|all| !all.has_cni));
    let registered = status.is_ready_but_for_node() && node.boot.registration.seen.is_some();
    status.is_ready() || (without_cni && registered)
}

impl NodeHandle {
    /// As it was given, with the ports filled in.
    pub fn machine(&self) -> Machine {
        self.shared.lock().nodes[self.index].machine.clone()
    }

    /// Its [`Machine::name`], which need not be its hostname.
    pub fn name(&self) -> String {
        self.machine().name
    }

    /// Where a client dials it once it has a config.
    pub fn address(&self) -> Address {
        self.machine().address.into()
    }

    /// A copy, which later changes leave alone.
    pub fn state(&self) -> NodeState {
        let node = &mut self.shared.lock().nodes[self.index];
        if node.boot.stage == Stage::Maintenance {
            // Its console shows the certificate's fingerprint before anybody has dialled it.
            node.tls_server();
        }
        NodeState::of(node)
    }

    /// The text of the config in force.
    pub fn config(&self) -> Option<String> {
        self.shared.lock().nodes[self.index].boot.config.as_ref().map(|config| config.text.clone())
    }

    /// Adds to the faults that it has. `PowerOff` cuts the power at once.
    pub fn inject(&self, fault: Fault) {
        self.shared.change(|world| {
            let node = &mut world.nodes[self.index];
            world.journal.note(node.name(), format!("has the fault {fault}"));
            node.faults.push(fault);
            if fault == Fault::PowerOff {
                node.power_cycle();
            }
        });
    }

    /// Ends all its faults, and switches it on if it was shut down.
    pub fn heal(&self) {
        self.shared.change(|world| {
            let node = &mut world.nodes[self.index];
            world.journal.note(node.name(), "is healed");
            node.clear_faults();
            if node.is_shut_down() {
                node.power_cycle();
            }
        });
    }
}
