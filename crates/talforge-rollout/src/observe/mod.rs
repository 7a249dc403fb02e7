//! What a cluster reports, as plain data.

mod etcd;
mod machine;

use std::collections::HashSet;

use futures::future::join_all;
use futures::{StreamExt, stream};
use talforge_config::Role;

pub(crate) use self::etcd::Etcd;
#[cfg(test)]
pub(crate) use self::etcd::Member;
pub(crate) use self::machine::{Glance, Running, State, Unconfigured, is_steady, load_config, same_config};
use crate::Cluster;
use crate::cluster::Machine;
use crate::kubernetes::{KubeError, KubeNode, Note, Pending, StaticPod};

/// Each machine takes a connection, and a process often has only 1024 file descriptors.
pub(crate) const MACHINES_AT_ONCE: usize = 256;
const TALOS_PORT: u16 = 50000;

#[derive(Clone)]
pub struct Observation {
    /// In the project's order.
    pub(crate) nodes: Vec<Observed>,
    /// `None` if no member can list the others, which takes a leader.
    pub(crate) etcd: Option<Etcd>,
    /// Or why it gave no answer.
    pub(crate) kubernetes: Result<KubeView, String>,
}

#[derive(Clone)]
pub(crate) struct Observed {
    pub name: String,
    pub role: Role,
    pub address: String,
    pub selected: bool,
    pub max_unavailable: usize,
    /// The cluster's endpoint is this machine's own address.
    pub is_endpoint: bool,
    pub state: State,
    pub kube: Option<KubeNode>,
}

#[derive(Clone, Default)]
pub(crate) struct KubeView {
    /// Nodes that are none of the project's machines.
    pub strangers: Vec<KubeNode>,
    pub pods: Vec<StaticPod>,
    pub proxy_image: Option<String>,
}

impl Cluster {
    /// Asks every selected machine, every control plane and Kubernetes, all at once. It changes nothing.
    pub async fn observe(&self) -> Observation {
        join_all(self.machines.iter().map(Machine::locate)).await;
        let look = async |machine: &Machine| {
            if machine.selected || machine.role == Role::ControlPlane {
                self.look_at(machine).await
            } else {
                State::NotAsked
            }
        };
        let states = stream::iter(&self.machines).map(look).buffered(MACHINES_AT_ONCE).collect::<Vec<_>>();
        let (states, etcd, kubernetes) = tokio::join!(states, self.observe_etcd(), self.observe_kubernetes());

        let mut kubernetes = kubernetes.map_err(|error| error.to_string());
        let mut nodes: Vec<_> =
            self.machines.iter().zip(states).map(|(machine, state)| self.observed(machine, state)).collect();
        if let Ok(view) = &mut kubernetes {
            self.hand_out_nodes(&mut nodes, &mut view.strangers);
        }
        let etcd = etcd.map(|etcd| etcd.named_after(&nodes));
        Observation { nodes, etcd, kubernetes }
    }

    fn observed(&self, machine: &Machine, state: State) -> Observed {
        let at_endpoint = |machine: &&Machine| machine.address.host() == self.kubernetes.host();
        Observed {
            name: machine.name.clone(),
            role: machine.role,
            address: machine.address.to_string(),
            selected: machine.selected,
            max_unavailable: machine.max_unavailable,
            is_endpoint: at_endpoint(&machine)
                && machine.address.port() == TALOS_PORT
                && self.control_planes().filter(at_endpoint).count() == 1,
            state,
            kube: None,
        }
    }

    async fn observe_kubernetes(&self) -> Result<KubeView, KubeError> {
        let kubernetes = &self.kubernetes;
        let (strangers, pods, proxy_image) =
            tokio::try_join!(kubernetes.nodes(), kubernetes.static_pods(), kubernetes.proxy_image())?;
        Ok(KubeView { strangers, pods, proxy_image })
    }

    /// Gives each machine its Node. What a machine says of itself comes first, so that the Node of a live machine is
    /// never taken for that of a dead one.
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
        // With another port, the address is a forwarder's and says nothing about the machine.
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

    /// Whether there is any sign that the cluster has been founded.
    pub(crate) fn exists(&self) -> bool {
        let has_data = |node: &Observed| node.running().is_some_and(Running::has_etcd_data);
        self.kubernetes.is_ok() || self.etcd.is_some() || self.control_planes().any(has_data)
    }

    /// The names of Nodes and etcd members that the project does not list.
    pub(crate) fn strangers(&self) -> Vec<&str> {
        // Without asking a machine, its Node cannot be told from a stranger's.
        let all_known = self.nodes.iter().all(|node| node.kube.is_some() || !matches!(node.state, State::NotAsked));
        let nodes = self.kubernetes.iter().filter(|_| all_known).flat_map(|view| &view.strangers);
        let members = self.etcd.iter().flat_map(|etcd| &etcd.members).filter(|member| member.machine.is_none());
        let mut seen = HashSet::from([""]);
        let names = nodes.map(|node| node.name.as_str()).chain(members.map(|member| member.name.as_str()));
        names.filter(|name| seen.insert(name)).collect()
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
        self.note()
            .filter(|note| self.running().is_some_and(|running| running.boot_id == note.boot_id))
            .map(|note| note.step)
    }
}
