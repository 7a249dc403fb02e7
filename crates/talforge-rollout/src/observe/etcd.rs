//! The state of etcd, put together from every control plane's view, and what it can bear.

use futures::future::join_all;
use talforge_api::{EtcdMember, EtcdMemberAlarm, EtcdMemberStatus, Stage};

use super::Observed;
use crate::Cluster;
use crate::cluster::Machine;

#[derive(Clone, Debug, Default)]
pub(crate) struct Etcd {
    pub members: Vec<Member>,
    pub alarms: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Member {
    pub id: u64,
    /// Empty for a member that was added and never started.
    pub name: String,
    /// The project's name for it.
    pub machine: Option<String>,
    pub learner: bool,
    pub leader: bool,
    /// The member itself said so, just now.
    pub healthy: bool,
}

struct Report<'a> {
    machine: &'a Machine,
    status: EtcdMemberStatus,
    healthy: bool,
    cluster: Option<(Vec<EtcdMember>, Vec<EtcdMemberAlarm>)>,
}

impl Cluster {
    pub(crate) async fn observe_etcd(&self) -> Option<Etcd> {
        let reports: Vec<_> = join_all(self.control_planes().map(report)).await.into_iter().flatten().collect();
        let with_view = reports.iter().filter_map(|report| Some((&report.status, report.cluster.as_ref()?)));
        let (status, (members, alarms)) = with_view.max_by_key(|(status, _)| (status.raft_term, status.raft_index))?;

        let member = |member: &EtcdMember| {
            let own = reports.iter().find(|report| report.status.member_id == member.id);
            let unheard = |machine: &&Machine| !reports.iter().any(|report| report.machine.name == machine.name);
            let by_name = || self.control_planes().filter(unheard).find(|machine| machine.answers_to(&member.hostname));
            Member {
                id: member.id,
                name: member.hostname.clone(),
                machine: own.map(|report| report.machine).or_else(by_name).map(|machine| machine.name.clone()),
                learner: member.is_learner,
                leader: status.leader == member.id,
                healthy: own.is_some_and(|report| report.healthy),
            }
        };
        let members: Vec<Member> = members.iter().map(member).collect();
        let alarm = |alarm: &EtcdMemberAlarm| {
            let member = members.iter().find(|member| member.id == alarm.member_id);
            format!(
                "{} on {}",
                format!("{:?}", alarm.alarm()).to_uppercase(),
                member.map_or("a former member", Member::label)
            )
        };
        let mut alarms: Vec<String> = alarms.iter().map(alarm).collect();
        let is_ours = |theirs: &EtcdMember| members.iter().any(|member| member.id == theirs.id);
        let outsiders = reports
            .iter()
            .filter(|report| report.cluster.as_ref().is_some_and(|(theirs, _)| !theirs.iter().any(is_ours)));
        alarms.extend(outsiders.map(|report| format!("{} runs a cluster of its own", report.machine.name)));
        Some(Etcd { members, alarms })
    }
}

async fn report(machine: &Machine) -> Option<Report<'_>> {
    let client = machine.client();
    let (services, stage) = tokio::try_join!(client.services(), client.machine_status()).ok()?;
    // Until the service runs, calls about etcd hang.
    let service = services.into_iter().find(|service| service.id == "etcd" && service.state == "Running")?;
    let status = client.etcd_status().await.ok()?;
    let cluster = match status.leader {
        0 => None,
        _ => tokio::try_join!(client.etcd_members(), client.etcd_alarms()).ok(),
    };
    // The API stays up for most of a shutdown, and the service's health is some seconds old.
    let healthy = service.healthy && cluster.is_some() && matches!(stage.stage, Stage::Running | Stage::Booting);
    Some(Report { machine, status, healthy, cluster })
}

impl Member {
    pub(crate) fn label(&self) -> &str {
        self.machine.as_deref().unwrap_or(if self.name.is_empty() { "a member that never started" } else { &self.name })
    }

    fn is(&self, machine: &str) -> bool {
        self.machine.as_deref() == Some(machine)
    }
}

impl Etcd {
    /// Finds the machines of the remaining members by their Nodes, which serves where a provider names machines.
    pub(crate) fn named_after(mut self, nodes: &[Observed]) -> Self {
        for node in nodes.iter().filter(|node| node.is_control_plane()) {
            let Some(kube) = node.kube.as_ref().filter(|_| self.member(&node.name).is_none()) else { continue };
            if let Some(member) =
                self.members.iter_mut().find(|member| member.machine.is_none() && member.name == kube.name)
            {
                member.machine = Some(node.name.clone());
            }
        }
        self
    }

    pub(crate) fn member(&self, machine: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.is(machine))
    }

    pub(crate) fn leads(&self, machine: &str) -> bool {
        self.member(machine).is_some_and(|member| member.leader)
    }

    pub(crate) fn voters(&self) -> usize {
        self.members.iter().filter(|member| !member.learner).count()
    }

    /// Why etcd is not whole. The members of the machines in `excused` may be in any state.
    pub(crate) fn flaw(&self, excused: &[&str]) -> Option<String> {
        if !self.alarms.is_empty() {
            return Some(format!("etcd has an alarm: {}", self.alarms.join(", ")));
        }
        let mut members = self.members.iter().filter(|member| !excused.iter().any(|machine| member.is(machine)));
        members.find_map(|member| match member {
            Member { learner: true, .. } => Some(format!("etcd is not whole: {} is still joining", member.label())),
            Member { healthy: true, .. } => None,
            Member { machine: None, .. } => {
                Some(format!("etcd has a member that the project does not list: {}", member.label()))
            }
            _ => Some(format!("etcd is not whole: {} is not healthy", member.label())),
        })
    }

    /// Why a reboot of this machine would cost the quorum, although etcd is whole. A single member has none to lose.
    pub(crate) fn too_small_to_reboot(&self, machine: &str) -> Option<String> {
        (self.voters() == 2 && self.member(machine).is_some_and(|member| member.healthy && !member.learner)).then(
            || "etcd has two members and loses its quorum when either reboots; add a third, or reset one".to_owned(),
        )
    }

    /// Why etcd cannot do without this machine's member.
    pub(crate) fn cannot_lose(&self, machine: &str) -> Option<String> {
        self.member(machine).filter(|member| !member.learner)?;
        let rest = || self.members.iter().filter(|member| !member.is(machine) && !member.learner);
        match (rest().filter(|member| member.healthy).count(), rest().count()) {
            (_, 0) => {
                Some("it is the last member of etcd; `talforge reset --all` takes the whole cluster down".to_owned())
            }
            (healthy, all) if healthy * 2 <= all => {
                Some(format!("etcd would lose its quorum: only {healthy} of the other {all} members are healthy"))
            }
            _ => None,
        }
    }

    pub(crate) fn without(mut self, machine: &str) -> Self {
        self.members.retain(|member| !member.is(machine));
        self
    }
}
