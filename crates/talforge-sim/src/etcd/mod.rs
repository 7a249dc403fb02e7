//! etcd's membership, quorum and leadership. Its data is the Kubernetes store.

mod bolt;
mod service;
pub mod snapshot;

use serde_json::Value;
use tonic::Status;

pub use self::service::{Founding, Service};
use crate::clock::Clock;
use crate::journal::Journal;
use crate::kubernetes::Store;
use crate::node::Node;

pub const NOT_RUNNING: &str = "error connecting to etcd: connection refused";

/// What a machine's data folder says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// An index into [`Etcd::clusters`], from which nothing is ever removed.
    pub cluster: usize,
    pub id: u64,
}

pub struct Member {
    pub id: u64,
    /// The simulator's name for its machine. etcd knows only `hostname`.
    pub machine: String,
    pub hostname: String,
    pub ip: std::net::IpAddr,
    pub learner: bool,
    /// It has run at least once.
    pub started: bool,
    /// It runs, and the others can reach it.
    pub alive: bool,
    /// Of the etcd that it last ran.
    minor: Option<u64>,
}

pub struct Cluster {
    /// A machine joins only if its config has the same CA.
    ca: Value,
    pub members: Vec<Member>,
    /// There is one exactly while there is a quorum.
    pub leader: Option<u64>,
    pub term: u64,
    /// The version of its data. It rises once every member runs a later one, and never falls.
    minor: Option<u64>,
}

#[derive(Default)]
pub struct Etcd {
    /// Every cluster that was ever founded. More than one with members is a split brain.
    pub clusters: Vec<Cluster>,
    pub quorum_losses: usize,
    /// Calls of Bootstrap that came while an earlier one was under way.
    pub repeated_bootstraps: usize,
    /// Whether any machine has data.
    has_data: bool,
}

fn is_majority(some: usize, all: usize) -> bool {
    some > all / 2
}

impl Cluster {
    pub fn member(&self, id: u64) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.learner)
    }

    /// As etcd's strict check: the members that stay must still be a working majority, unless this one is down.
    pub fn remove(&mut self, id: u64) -> Result<(), Status> {
        let member = self.member(id).ok_or_else(|| Status::not_found("etcdserver: member not found"))?;
        let staying = || self.voters().filter(|other| other.id != id);
        if !member.learner && staying().count() == 0 {
            return Err(Status::unknown("etcdserver: re-configuration failed due to not enough started members"));
        }
        if !member.learner && member.alive && !is_majority(staying().filter(|m| m.alive).count(), staying().count()) {
            return Err(Status::unknown("etcdserver: unhealthy cluster"));
        }
        self.members.retain(|member| member.id != id);
        Ok(())
    }

    fn add(&mut self, cluster: usize, node: &mut Node, learner: bool) {
        let (id, hostname) = (fastrand::u64(1..), node.hostname());
        // Talos first removes a member with the same name, taking it for its own earlier self.
        self.members.retain(|member| member.hostname != hostname);
        let (machine, ip) = (node.name().to_owned(), node.machine.address.ip());
        self.members.push(Member { id, machine, hostname, ip, learner, started: false, alive: false, minor: None });
        node.disk.etcd = Some(Membership { cluster, id });
    }

    /// Returns whether the quorum was lost just now.
    fn elect(&mut self) -> bool {
        let alive: Vec<_> = self.voters().filter(|member| member.alive).map(|member| member.id).collect();
        let sitting = self.leader.filter(|leader| alive.contains(leader));
        let has_quorum = is_majority(alive.len(), self.voters().count());
        let leader = if has_quorum { sitting.or(alive.first().copied()) } else { None };
        self.term += u64::from(leader.is_some() && leader != self.leader);
        std::mem::replace(&mut self.leader, leader).is_some() && leader.is_none()
    }
}

impl Etcd {
    /// Makes a new cluster with this machine as its only member.
    pub fn found(&mut self, node: &mut Node) {
        let ca = node.boot.config.as_ref().map(|config| config.etcd_ca().clone()).unwrap_or_default();
        let mut cluster = Cluster { ca, members: Vec::new(), leader: None, term: 1, minor: None };
        cluster.add(self.clusters.len(), node, false);
        self.clusters.push(cluster);
    }

    /// The machine's member, if that runs, and its cluster.
    pub fn local(&self, node: &Node) -> Option<(&Cluster, &Member)> {
        if !node.boot.etcd.is_running() {
            return None;
        }
        let membership = node.disk.etcd?;
        let cluster = self.clusters.get(membership.cluster)?;
        Some((cluster, cluster.member(membership.id)?))
    }

    /// Whether a quorum read through this machine works, which is what Talos calls healthy.
    fn serves(&self, node: &Node) -> bool {
        self.local(node).is_some_and(|(cluster, member)| cluster.leader.is_some() && member.alive && !member.learner)
    }

    /// The cluster, for a request that needs a leader.
    pub fn reach(&mut self, node: &Node) -> Result<&mut Cluster, Status> {
        let refusal = match self.local(node) {
            Some((_, member)) if member.learner => "etcdserver: rpc not supported for learner",
            Some(_) => "etcdserver: no leader",
            None => NOT_RUNNING,
        };
        match node.disk.etcd {
            Some(membership) if self.serves(node) => Ok(&mut self.clusters[membership.cluster]),
            _ => Err(Status::unknown(refusal)),
        }
    }

    /// Removes the member and erases its data. It needs a quorum, as any change of members does.
    pub fn leave(&mut self, node: &mut Node) -> Result<(), Status> {
        self.reach(node)?.remove(node.disk.etcd.map_or(0, |membership| membership.id))?;
        node.disk.etcd = None;
        node.boot.stop_etcd();
        Ok(())
    }

    /// Starts, joins and promotes members, and counts the votes. Returns whether anything changed.
    pub fn settle(&mut self, nodes: &mut [Node], clock: &mut Clock, store: &mut Store, journal: &mut Journal) -> bool {
        let mut changed = false;
        self.has_data = nodes.iter().any(|node| node.disk.etcd.is_some());
        for node in nodes.iter_mut().filter(|node| node.is_control_plane()) {
            changed |= self.tend(node, clock, store);
        }
        for (index, cluster) in self.clusters.iter_mut().enumerate() {
            let before = cluster.leader;
            for member in &mut cluster.members {
                let membership = Some(Membership { cluster: index, id: member.id });
                let host = nodes.iter().find(|node| node.disk.etcd == membership);
                let was_alive = member.alive;
                member.alive = host.is_some_and(|node| node.boot.etcd.is_running() && node.is_reachable());
                member.started |= member.alive;
                changed |= member.alive != was_alive;
            }
            cluster.minor = cluster.minor.max(cluster.members.iter().map(|member| member.minor).min().flatten());
            if cluster.elect() {
                self.quorum_losses += 1;
                journal.note("etcd", "has no quorum");
            }
            if cluster.leader != before
                && let Some(leader) = cluster.leader.and_then(|id| cluster.member(id))
            {
                journal.note("etcd", format!("is led by {}", leader.machine));
            }
            changed |= cluster.leader != before;
        }
        for node in nodes {
            node.boot.set_etcd_health(self.serves(node));
        }
        changed
    }
}
