//! What a cluster reports, as plain data.

mod endpoint;
mod etcd;
mod forecast;
mod identity;
mod machine;
mod manifests;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, stream};
use talforge_api::EtcdData;
use talforge_config::Role;
use talforge_config::identity::{TALOS_PORT, is_same_host};
use talforge_project::policy::Policy;

pub(crate) use self::etcd::{Etcd, Member, hex_id};
pub(crate) use self::identity::Identity;
pub(crate) use self::machine::{Depth, NoConfig, NodeProbe, Running, State, Unconfigured, load_config};
pub(crate) use self::manifests::Survey;
use crate::cluster::Machine;
use crate::kubernetes::{DeprecatedApi, KubeError, KubeNode, Note, Pending, StaticPod};
use crate::status::{Goals, Status};
use crate::{Cluster, Plan};

/// Each machine takes a connection, and a process often has only 1024 file descriptors.
pub(crate) const MACHINES_AT_ONCE: usize = 256;

/// All that the planner knows of a cluster. Its parts were asked at nearly the same time, not at one instant.
#[derive(Clone)]
pub struct Observation {
    /// In the project's order.
    pub(crate) nodes: Vec<Observed>,
    /// `None` if no member can list the others, which takes a leader.
    pub(crate) etcd: Option<Etcd>,
    /// Or why it gave no answer.
    pub(crate) kubernetes: Result<KubeView, KubeError>,
    /// Without `etcd`: what speaks for a quorum all the same.
    pub(crate) sign_of_quorum: Option<String>,
    /// Where no control plane shows any data: what shows that the cluster has run before.
    pub(crate) earlier_life: Option<String>,
    /// Only [`Cluster::plan`] asks for it, and only for a plan that syncs or may prune.
    pub(crate) manifests: Option<Survey>,
    /// The APIs in use that a later Kubernetes removes, or why no server told. Only [`Cluster::plan`] asks, and only
    /// for a plan that takes an API server to another minor.
    pub(crate) deprecated: Option<Result<BTreeSet<DeprecatedApi>, KubeError>>,
    /// Asked only for a recovery: etcd was last restored from the very snapshot that it names.
    pub(crate) is_restored: bool,
    /// What `status` compares it with, and the pools that Nodes may belong to.
    pub(crate) goals: Arc<Goals>,
    /// The project's.
    pub(crate) policy: Policy,
}

/// One machine: what the project says of it, and what was found.
#[derive(Clone)]
pub(crate) struct Observed {
    pub name: String,
    pub role: Role,
    pub address: String,
    pub selected: bool,
    /// Its place in the order of the workers.
    pub turn: usize,
    pub max_unavailable: usize,
    pub drains: bool,
    /// The one that the project gives it, if it gives one.
    pub hostname: Option<String>,
    /// The cluster's endpoint is this machine's own address.
    pub is_endpoint: bool,
    pub state: State,
    /// Its Node, which it may have while it is off.
    pub kube: Option<KubeNode>,
}

/// What Kubernetes reports, but for the Nodes that were handed to their machines.
#[derive(Clone, Default)]
pub(crate) struct KubeView {
    /// Nodes that are none of the project's machines. Those of its pools are among them.
    pub strangers: Vec<KubeNode>,
    pub pods: Vec<StaticPod>,
    pub proxy_image: Option<String>,
}

impl Cluster {
    /// Asks every selected machine, every control plane and Kubernetes, all at once. It changes nothing.
    pub async fn observe(&self) -> Observation {
        let mut seen = self.look_round(Depth::Whole).await;
        // These cost more calls, and are asked only where a wrong guess would found an empty cluster over a lost one,
        // or wipe one that works.
        if !seen.is_founded() {
            seen.earlier_life = self.earlier_life(&seen).await;
        } else if seen.etcd.is_none() {
            seen.sign_of_quorum = self.sign_of_quorum(seen.kubernetes.is_ok()).await;
        }
        seen
    }

    /// What runs where. It asks for less than a plan needs, and so keeps its observation to itself.
    pub async fn status(&self) -> Status {
        self.look_round(Depth::Glance).await.status()
    }

    pub(crate) async fn look_round(&self, depth: Depth) -> Observation {
        join_all(self.machines.iter().map(Machine::locate)).await;
        let look = async |_, machine: &Machine| {
            if machine.selected || machine.role == Role::ControlPlane {
                self.look_at(machine, depth).await
            } else {
                State::NotAsked
            }
        };
        let (states, etcd) = tokio::join!(self.ask_each(look), self.observe_etcd());
        // The configs say where Kubernetes is.
        let endpoint = self.find_kubernetes(&states);
        let mut kubernetes = self.observe_own_kubernetes().await;

        let mut nodes: Vec<_> =
            self.machines.iter().zip(states).map(|(machine, state)| self.observed(machine, state, &endpoint)).collect();
        if let Ok(view) = &mut kubernetes {
            self.hand_out_nodes(&mut nodes, &mut view.strangers);
        }
        let etcd = etcd.map(|etcd| self.name_members(etcd, &nodes));
        Observation {
            nodes,
            etcd,
            kubernetes,
            sign_of_quorum: None,
            earlier_life: None,
            manifests: None,
            deprecated: None,
            is_restored: false,
            goals: self.goals.clone(),
            policy: self.policy.clone(),
        }
    }

    /// The answers in the project's order. A silent machine holds up no other, and no more workers stay connected than
    /// are asked at once.
    pub(crate) async fn ask_each<T>(&self, ask: impl AsyncFn(usize, &Machine) -> T) -> Vec<T> {
        let ask = async |index: usize| {
            let machine = &self.machines[index];
            let answer = ask(index, machine).await;
            if self.machines.len() > self.at_once && !machine.is_control_plane() {
                machine.client().hang_up();
            }
            (index, answer)
        };
        let mut answers: Vec<_> =
            stream::iter(0..self.machines.len()).map(ask).buffer_unordered(self.at_once).collect().await;
        answers.sort_by_key(|(index, _)| *index);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    /// Workers that are not selected are asked too: they are what is left when the control planes have been wiped.
    async fn earlier_life(&self, seen: &Observation) -> Option<String> {
        let ask = async |index: usize, machine: &Machine| {
            if !matches!(seen.nodes[index].state, State::Configured(_) | State::NotAsked) {
                return None;
            }
            let evidence = machine.client().earlier_life().await.ok()??;
            Some(format!("{}: {evidence}", machine.name))
        };
        self.ask_each(ask).await.into_iter().flatten().next()
    }

    fn observed(&self, machine: &Machine, state: State, endpoint: &http::Uri) -> Observed {
        let host = endpoint.host().unwrap_or_default().trim_matches(['[', ']']);
        let at_endpoint = |machine: &&Machine| machine.address.host() == host;
        Observed {
            name: machine.name.clone(),
            role: machine.role,
            address: machine.address.to_string(),
            selected: machine.selected,
            turn: self.policy.turn(&machine.groups),
            max_unavailable: machine.max_unavailable,
            drains: machine.drains,
            hostname: machine.has_static_name.then(|| machine.hostname.clone()),
            is_endpoint: at_endpoint(&machine)
                && machine.address.port() == TALOS_PORT
                && self.control_planes().filter(at_endpoint).count() == 1,
            state,
            kube: None,
        }
    }

    /// Each API server counts its own requests, so all are asked.
    async fn deprecated_apis(&self, draft: &Plan) -> Option<Result<BTreeSet<DeprecatedApi>, KubeError>> {
        draft.new_kubernetes_minor()?;
        let own = self.control_planes().filter(|_| self.only_endpoint.is_none()).filter_map(Machine::api_server);
        Some(self.kubernetes.deprecated_apis(own.collect()).await)
    }

    pub(crate) async fn observe_kubernetes(&self) -> Result<KubeView, KubeError> {
        let kubernetes = &self.kubernetes;
        let (strangers, pods, proxy_image) =
            tokio::try_join!(kubernetes.nodes(), kubernetes.static_pods(), kubernetes.proxy_image())?;
        Ok(KubeView { strangers, pods, proxy_image })
    }

    /// Gives each machine its Node: by the name that the machine reports, else by the project's name for it, else by
    /// its address.
    ///
    /// What a machine says of itself comes first, so that the Node of a live machine is never taken for that of a dead
    /// one, and deleted with it. A match that is not the only one counts as none.
    fn hand_out_nodes(&self, nodes: &mut [Observed], unclaimed: &mut Vec<KubeNode>) {
        let mut claim = |belongs: &dyn Fn(&Machine, &Observed, &KubeNode) -> bool| {
            for (machine, node) in self.machines.iter().zip(nodes.iter_mut()).filter(|(_, node)| node.kube.is_none()) {
                let found: Vec<_> =
                    (0..).zip(unclaimed.iter()).filter(|(_, kube)| belongs(machine, node, kube)).collect();
                if let [(index, _)] = found[..] {
                    node.kube = Some(unclaimed.remove(index));
                }
            }
        };
        claim(&|_, node, kube| node.nodename() == Some(&kube.name));
        claim(&|machine, node, kube| node.nodename().is_none() && machine.answers_to(&kube.name));
        claim(&|machine, node, kube| {
            node.nodename().is_none()
                && machine.address.port() == TALOS_PORT
                && kube.addresses.contains(&machine.address.host())
        });
    }
}

impl Observation {
    pub(crate) fn selected(&self) -> impl Iterator<Item = &Observed> + Clone {
        self.nodes.iter().filter(|node| node.selected)
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = &Observed> + Clone {
        self.nodes.iter().filter(|node| node.is_control_plane())
    }

    /// Whether there is a cluster, or was one whose etcd is gone. Only otherwise may one be founded.
    pub(crate) fn exists(&self) -> bool {
        self.is_founded() || self.earlier_life.is_some()
    }

    /// What shows that the cluster has run before, if every control plane says that it has no data. One that is
    /// silent or still booting may have it all.
    pub(crate) fn lost_etcd(&self) -> Option<&String> {
        let has_none = |node: &Observed| match &node.state {
            State::Configured(running) => running.etcd_data == Some(EtcdData::Empty),
            state => matches!(state, State::Maintenance(_)),
        };
        if self.control_planes().all(has_none) { self.earlier_life.as_ref() } else { None }
    }

    /// Whether there is any sign of etcd's data.
    pub(crate) fn is_founded(&self) -> bool {
        let has_data = |node: &Observed| node.running().is_some_and(Running::has_etcd_data);
        self.kubernetes.is_ok() || self.etcd.is_some() || self.control_planes().any(has_data)
    }

    /// The names of Nodes and etcd members that the project does not list.
    pub(crate) fn strangers(&self) -> Vec<&str> {
        // Without asking a machine, its Node cannot be told from a stranger's.
        let all_known = self.nodes.iter().all(|node| node.kube.is_some() || !matches!(node.state, State::NotAsked));
        let nodes = match &self.kubernetes {
            Ok(view) if all_known => view.strangers.as_slice(),
            _ => &[],
        };
        let mut seen = HashSet::new();
        let nodes = nodes.iter().filter(|node| self.goals.pool_of(node).is_none());
        let names = nodes.map(|node| node.name.as_str()).chain(self.unlisted_members().map(Member::label));
        names.filter(|name| seen.insert(*name)).collect()
    }

    pub(crate) fn unlisted_members(&self) -> impl Iterator<Item = &Member> {
        self.etcd.iter().flat_map(|etcd| &etcd.members).filter(|member| member.machine.is_none())
    }

    /// The etcd member of this name or id, and the Node that goes with it, among those that the project does not list.
    pub(crate) fn unlisted(&self, name: &str) -> (Option<&Member>, Option<&KubeNode>) {
        let member = self.unlisted_members().find(|member| member.answers_to(name));
        let name = member.map_or(name, Member::label);
        let mut nodes = self.kubernetes.iter().flat_map(|view| &view.strangers);
        (member, nodes.find(|node| is_same_host(&node.name, name)))
    }
}

impl Observed {
    pub(crate) fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }

    pub(crate) fn running(&self) -> Option<&Running> {
        match &self.state {
            State::Configured(running) => Some(running),
            _ => None,
        }
    }

    fn nodename(&self) -> Option<&String> {
        self.running()?.nodename.as_ref()
    }

    pub(crate) fn note(&self) -> Option<&Note> {
        self.kube.as_ref()?.note.as_ref()
    }

    /// The step that an earlier run began, if the machine has not rebooted since.
    pub(crate) fn unfinished(&self) -> Option<Pending> {
        let (note, running) = (self.note()?, self.running()?);
        // A container never reboots, so all that can be done for a step that needs one is to lift its cordon.
        let can_finish = !running.container || note.step == Pending::Try;
        (can_finish && self.kube.as_ref()?.is_noted_in(&running.boot_id)).then_some(note.step)
    }
}
