//! etcd's membership, quorum and leadership. Its data is the Kubernetes store.

mod bolt;
pub mod snapshot;

use serde_json::Value;
use tonic::Status;

use crate::clock::Clock;
use crate::journal::Journal;
use crate::node::Node;

const STARTING: u16 = 3;

/// The state of a control plane's etcd service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Waiting,
    Preparing,
    Running,
    Finished,
    Failed(&'static str),
}

/// What a machine's data folder says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub cluster: usize,
    pub id: u64,
}

pub struct Member {
    pub id: u64,
    pub machine: String,
    pub hostname: String,
    pub ip: std::net::IpAddr,
    pub learner: bool,
    /// It has run at least once.
    pub started: bool,
    pub alive: bool,
}

pub struct Cluster {
    ca: Value,
    pub members: Vec<Member>,
    /// There is one exactly while there is a quorum.
    pub leader: Option<u64>,
    pub term: u64,
}

#[derive(Default)]
pub struct Etcd {
    /// Every cluster that was ever founded. More than one with members is a split brain.
    pub clusters: Vec<Cluster>,
    pub quorum_losses: usize,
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
        self.members.push(Member { id, machine, hostname, ip, learner, started: false, alive: false });
        node.disk.etcd = Some(Membership { cluster, id });
    }

    /// Returns whether the quorum was lost just now.
    fn elect(&mut self) -> bool {
        let alive: Vec<_> = self.voters().filter(|member| member.alive).map(|member| member.id).collect();
        let sitting = self.leader.filter(|leader| alive.contains(leader));
        let leader = sitting.or(alive.first().copied()).filter(|_| is_majority(alive.len(), self.voters().count()));
        self.term += u64::from(leader.is_some() && leader != self.leader);
        std::mem::replace(&mut self.leader, leader).is_some() && leader.is_none()
    }
}

impl Etcd {
    pub fn found(&mut self, node: &mut Node) {
        let ca = node.boot.config.as_ref().map(|config| config.etcd_ca().clone()).unwrap_or_default();
        let mut cluster = Cluster { ca, members: Vec::new(), leader: None, term: 1 };
        cluster.add(self.clusters.len(), node, false);
        self.clusters.push(cluster);
    }

    /// The machine's member, if that runs, and its cluster.
    pub fn local(&self, node: &Node) -> Option<(&Cluster, &Member)> {
        let membership = node.disk.etcd.filter(|_| node.boot.etcd == Service::Running)?;
        let cluster = self.clusters.get(membership.cluster)?;
        Some((cluster, cluster.member(membership.id)?))
    }

    /// Whether a quorum read through this machine works, which is what Talos calls healthy.
    pub fn serves(&self, node: &Node) -> bool {
        self.local(node).is_some_and(|(cluster, member)| cluster.leader.is_some() && member.alive && !member.learner)
    }

    /// The cluster, for a request that needs a leader.
    pub fn reach(&mut self, node: &Node) -> Result<&mut Cluster, Status> {
        let refusal = match self.local(node) {
            Some(_) => "etcdserver: no leader",
            None => "error connecting to etcd: connection refused",
        };
        let membership = node.disk.etcd.filter(|_| self.serves(node));
        membership.and_then(|member| self.clusters.get_mut(member.cluster)).ok_or_else(|| Status::unknown(refusal))
    }

    pub fn leave(&mut self, node: &mut Node) -> Result<(), Status> {
        self.reach(node)?.remove(node.disk.etcd.map_or(0, |membership| membership.id))?;
        (node.disk.etcd, node.boot.etcd) = (None, Service::Finished);
        Ok(())
    }

    /// Starts, joins and promotes members, and counts the votes. Returns whether anything changed.
    pub fn settle(&mut self, nodes: &mut [Node], clock: &mut Clock, journal: &mut Journal) -> bool {
        let mut changed = false;
        for node in nodes.iter_mut().filter(|node| node.is_control_plane()) {
            changed |= self.tend(node, clock);
        }
        for (index, cluster) in self.clusters.iter_mut().enumerate() {
            let before = cluster.leader;
            for member in &mut cluster.members {
                let membership = Some(Membership { cluster: index, id: member.id });
                let host = nodes.iter().find(|node| node.disk.etcd == membership);
                member.alive = host.is_some_and(|node| node.boot.etcd == Service::Running && node.is_reachable());
                member.started |= member.alive;
            }
            if cluster.elect() {
                self.quorum_losses += 1;
                journal.note("etcd", "has no quorum");
            }
            if let Some(leader) = cluster.leader.filter(|_| cluster.leader != before).and_then(|id| cluster.member(id))
            {
                journal.note("etcd", format!("is led by {}", leader.machine));
            }
            changed |= cluster.leader != before;
        }
        changed
    }

    fn tend(&mut self, node: &mut Node, clock: &mut Clock) -> bool {
        let Some(config) = node.boot.config.clone() else { return false };
        let preparing = node.boot.etcd == Service::Preparing && node.is_reachable();
        let Some(membership) = node.disk.etcd else {
            let open = |cluster: &Cluster| cluster.leader.is_some() && cluster.ca == *config.etcd_ca();
            let found = self.clusters.iter().rposition(open);
            let founder = config.machine_type() == "init";
            let due = clock.held(&mut node.boot.etcd_wait, preparing && (found.is_some() || founder), STARTING);
            match found.and_then(|index| Some((index, self.clusters.get_mut(index)?))) {
                Some((index, cluster)) if due => cluster.add(index, node, true),
                None if due => self.found(node),
                _ => {}
            }
            return due;
        };
        let Some(cluster) = self.clusters.get_mut(membership.cluster) else { return false };
        let led = cluster.leader.is_some();
        let Some(member) = cluster.members.iter_mut().find(|member| member.id == membership.id) else {
            let running = matches!(node.boot.etcd, Service::Preparing | Service::Running);
            if running {
                node.boot.etcd = Service::Failed("the member has been permanently removed from the cluster");
            }
            return running;
        };
        let due = clock.held(&mut node.boot.etcd_wait, preparing || (member.learner && member.alive && led), STARTING);
        match node.boot.etcd {
            Service::Preparing if due => node.boot.etcd = Service::Running,
            _ if due => member.learner = false,
            _ => {}
        }
        due
    }
}
