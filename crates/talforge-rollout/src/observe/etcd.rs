//! The state of etcd, put together from every control plane's view, and what it can bear.

use futures::future::join_all;
use talforge_api::{Awaited, Code, EtcdMember, EtcdMemberAlarm, EtcdMemberStatus, Stage};
use talforge_config::identity::{TALOS_PORT, is_same_host};

use super::{Observed, State};
use crate::Cluster;
use crate::cluster::Machine;

const NOT_WHOLE: &str = "etcd is not whole";

#[derive(Clone, Debug, Default)]
pub(crate) struct Etcd {
    pub members: Vec<Member>,
    pub alarms: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Member {
    pub id: u64,
    /// Its machine's short hostname; its id for a member that was added and never started.
    pub name: String,
    /// The addresses at which its peers reach it.
    pub hosts: Vec<String>,
    /// The project's name for it.
    pub machine: Option<String>,
    pub learner: bool,
    pub leader: bool,
    /// The member itself said so, just now.
    pub healthy: bool,
}

/// What one control plane whose etcd runs says of it.
struct Report<'a> {
    machine: &'a Machine,
    status: EtcdMemberStatus,
    healthy: bool,
    /// The members and alarms. `None` if it has no leader to ask.
    cluster: Option<(Vec<EtcdMember>, Vec<EtcdMemberAlarm>)>,
}

impl Cluster {
    /// `None` if no member can list the others. That is no proof of a lost quorum: see [`Self::sign_of_quorum`].
    pub(crate) async fn observe_etcd(&self) -> Option<Etcd> {
        let reports: Vec<_> = join_all(self.control_planes().map(report)).await.into_iter().flatten().collect();
        // A member that lags may list one that has left, so the list is that of the member that is furthest ahead.
        let with_view = reports.iter().filter_map(|report| Some((&report.status, report.cluster.as_ref()?)));
        let (status, (members, alarms)) = with_view.max_by_key(|(status, _)| (status.raft_term, status.raft_index))?;

        let member = |member: &EtcdMember| {
            let own = reports.iter().find(|report| report.status.member_id == member.id);
            let unheard = |machine: &&Machine| !reports.iter().any(|report| report.machine.name == machine.name);
            let by_name = || self.control_planes().filter(unheard).find(|machine| machine.answers_to(&member.hostname));
            Member {
                id: member.id,
                name: if member.hostname.is_empty() { hex_id(member.id) } else { member.hostname.clone() },
                hosts: member.peer_urls.iter().filter_map(|url| host_of(url)).collect(),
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

    /// Finds the machines of the members that neither answer nor have the project's name for them, as happens where
    /// Talos or a provider names machines.
    pub(crate) fn name_members(&self, mut etcd: Etcd, nodes: &[Observed]) -> Etcd {
        for (machine, node) in self.machines.iter().zip(nodes) {
            if !machine.is_control_plane() || etcd.member(&machine.name).is_some() {
                continue;
            }
            let hostname = node.running().and_then(|running| running.hostname.as_ref());
            let names: Vec<&String> = hostname.into_iter().chain(node.kube.as_ref().map(|kube| &kube.name)).collect();
            // A cloud controller deletes the Node of an instance that is gone, and then only the address is left.
            // A machine that answers there is a successor, which the member does not belong to.
            let by_address = matches!(node.state, State::Silent(_))
                && !machine.has_static_name
                && machine.address.port() == TALOS_PORT;
            let belongs = |member: &Member| {
                names.iter().any(|name| is_same_host(name, &member.name))
                    || by_address && member.hosts.contains(&machine.address.host())
            };
            if let Some(member) = etcd.members.iter_mut().find(|member| member.machine.is_none() && belongs(member)) {
                member.machine = Some(machine.name.clone());
            }
        }
        etcd
    }

    /// What speaks for a quorum although no member would list the others. A list can fail for many reasons, and to
    /// take that for a lost quorum would have `etcd recover` wipe a cluster that works.
    pub(crate) async fn sign_of_quorum(&self, kubernetes_answers: bool) -> Option<String> {
        if kubernetes_answers {
            return Some("Kubernetes answers".to_owned());
        }
        let ask = async |machine: &Machine| {
            let services = machine.client().services().await.ok()?;
            let etcd = services.into_iter().find(|service| service.id == "etcd" && service.state == "Running")?;
            if etcd.healthy {
                return Some(format!("{} calls its etcd healthy", machine.name));
            }
            let status = machine.client().etcd_status().await.ok()?;
            (status.leader != 0).then(|| format!("the member on {} has a leader", machine.name))
        };
        join_all(self.control_planes().map(ask)).await.into_iter().flatten().next()
    }
}

/// As etcdctl and talosctl print it.
pub(crate) fn hex_id(id: u64) -> String {
    format!("{id:016x}")
}

fn host_of(url: &str) -> Option<String> {
    Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
}

async fn report(machine: &Machine) -> Option<Report<'_>> {
    let client = machine.client();
    let (services, stage) = tokio::try_join!(client.services(), client.machine_status()).ok()?;
    // Until the service runs, calls about etcd hang.
    let service = services.into_iter().find(|service| service.id == "etcd" && service.state == "Running")?;
    let (status, cluster) = match client.etcd_status().await {
        Ok(status) if status.leader == 0 => (status, None),
        Ok(status) => (status, tokio::try_join!(client.etcd_members(), client.etcd_alarms()).ok()),
        // Talos v1.3 tells neither status nor alarms, and up to v1.9 a reader is not told. The list takes a leader
        // too, but does not say which.
        Err(error) if error.code() == Some(Code::Unimplemented) || error.is_denied() => {
            let (members, hostname) = tokio::try_join!(client.etcd_members(), client.hostname()).ok()?;
            let member_id = members.iter().find(|member| Some(&member.hostname) == hostname.as_ref())?.id;
            (EtcdMemberStatus { member_id, ..EtcdMemberStatus::default() }, Some((members, Vec::new())))
        }
        Err(_) => return None,
    };
    // The API stays up for most of a shutdown, and the service's health is some seconds old.
    let healthy = service.healthy && cluster.is_some() && matches!(stage.stage, Stage::Running | Stage::Booting);
    Some(Report { machine, status, healthy, cluster })
}

impl Member {
    pub(crate) fn label(&self) -> &str {
        self.machine.as_deref().unwrap_or(&self.name)
    }

    /// Whether a user means this member by a name or an id.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        is_same_host(&self.name, name) || u64::from_str_radix(name, 16) == Ok(self.id)
    }

    /// What to say of a member that the project does not list.
    pub(crate) fn as_unlisted(&self) -> Awaited {
        let name = &self.name;
        Awaited::new(
            "etcd has a member that the project does not list",
            format!("{name}; list it again, or if its machine is gone, remove it with `talforge reset -n {name}`"),
        )
    }

    fn is(&self, machine: &str) -> bool {
        self.machine.as_deref() == Some(machine)
    }
}

impl Etcd {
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
    ///
    /// A rollout asks for a whole etcd and not just a quorum: with one of three members down, the quorum is there until
    /// the next reboot takes it.
    pub(crate) fn flaw(&self, excused: &[&str]) -> Option<Awaited> {
        if !self.alarms.is_empty() {
            return Some(Awaited::new("etcd has an alarm", self.alarms.join(", ")));
        }
        let mut members = self.members.iter().filter(|member| !excused.iter().any(|machine| member.is(machine)));
        members.find_map(|member| match member {
            Member { learner: true, .. } => {
                Some(Awaited::new(NOT_WHOLE, format!("{} is still joining", member.label())))
            }
            Member { healthy: true, .. } => None,
            Member { machine: None, .. } => Some(member.as_unlisted()),
            _ => Some(Awaited::new(NOT_WHOLE, format!("{} is not healthy", member.label()))),
        })
    }

    /// Why a reboot of this machine would cost the quorum, although etcd is whole. A single member has none to lose.
    pub(crate) fn too_small_to_reboot(&self, machine: &str) -> Option<Awaited> {
        let has_a_vote = self.member(machine).is_some_and(|member| member.healthy && !member.learner);
        (self.voters() == 2 && has_a_vote).then(|| Awaited::plain(talforge_config::hazard::TWO_MEMBERS))
    }

    /// Why etcd cannot do without this machine's member.
    pub(crate) fn cannot_lose(&self, machine: &str) -> Option<Awaited> {
        self.cannot_lose_member(self.member(machine)?)
    }

    /// Those that stay must have a quorum among themselves, counted as etcd will count it once the leaver is gone. A
    /// learner has no vote to lose.
    pub(crate) fn cannot_lose_member(&self, leaver: &Member) -> Option<Awaited> {
        if leaver.learner {
            return None;
        }
        let rest = || self.members.iter().filter(|member| member.id != leaver.id && !member.learner);
        match (rest().filter(|member| member.healthy).count(), rest().count()) {
            (_, 0) => Some(Awaited::plain(
                "it is the last member of etcd; `talforge reset --all` takes the whole cluster down",
            )),
            (healthy, all) if healthy * 2 <= all => {
                let why = format!("only {healthy} of the other {all} members are healthy");
                Some(Awaited::new("etcd would lose its quorum", why))
            }
            _ => None,
        }
    }

    pub(crate) fn without(mut self, machine: &str) -> Self {
        self.members.retain(|member| !member.is(machine));
        self
    }
}
