//! The steps and checks that concern etcd.

use std::sync::atomic::Ordering;

use futures::future::join_all;
use talforge_api::{Awaited, Readiness, Watch};
use tokio::time::sleep_until;

use super::Options;
use super::health::awaited;
use super::in_force::programs_of;
use super::run::{Look, Result, Run};
use crate::Cause;
use crate::cluster::Machine;
use crate::observe::Etcd;
use crate::snapshot::{self, Source};

type Peer<'a> = (&'a Machine, Watch);

/// Why a control plane is about to be touched.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    LiveChange,
    /// A live change to a machine that an earlier step left unwell, which may be its cure.
    Repair,
    Reboot,
    /// A reboot that an earlier run began, so its own member may be in any state.
    ResumedReboot,
    /// A reboot that was asked for as such, which may be the cure for a member that is down.
    PlainReboot,
    Join,
    Leave,
}

impl Run<'_> {
    /// Waits until the cluster can bear what is about to be done to this machine. Workers pass.
    ///
    /// This is what keeps the quorum. It asks etcd itself each time, and trusts nothing that the plan or an earlier
    /// step saw. In an outage a live change passes too, since it may be the cure; a reboot never does.
    pub(super) async fn await_etcd(&self, machine: &Machine, purpose: Purpose) -> Result<()> {
        if !machine.is_control_plane()
            || !self.situation.has_cluster
            || matches!(purpose, Purpose::LiveChange | Purpose::Repair) && self.options.holder.is_none()
        {
            return Ok(());
        }
        let peers = self.cluster.control_planes().filter(|peer| peer.name != machine.name);
        let watch = |peer| (peer, Watch::new(Readiness::Running, self.cluster.timing.grace()));
        let mut peers: Vec<Peer> = peers.map(watch).collect();
        self.await_peers(machine, purpose, &mut peers).await?;
        // A component that an earlier run has just broken looks well until it has read its settings. It started
        // before this run did, so the time since then counts.
        let minds_peers = !peers.is_empty() && !matches!(purpose, Purpose::Join | Purpose::Leave);
        if minds_peers && !self.has_watched_peers.swap(true, Ordering::Relaxed) {
            self.say(machine, "watching the other control planes");
            sleep_until(self.alone_since + self.cluster.timing.hold()).await;
            self.await_peers(machine, purpose, &mut peers).await?;
        }
        Ok(())
    }

    async fn await_peers(&self, machine: &Machine, purpose: Purpose, peers: &mut [Peer<'_>]) -> Result<()> {
        self.wait(machine, async || {
            let etcd = self.cluster.observe_etcd().await;
            if purpose == Purpose::PlainReboot && self.is_of_no_use_to_etcd(machine, etcd.as_ref()).await? {
                return Ok(Look::Done(()));
            }
            let Some(etcd) = etcd else { return Ok(Look::waiting("etcd has no quorum", "")) };
            let itself = [machine.name.as_str()];
            let obstacle = match purpose {
                Purpose::Leave => return Ok(Look::unless(etcd.cannot_lose(&machine.name))),
                Purpose::Join | Purpose::Repair => etcd.flaw(&itself),
                Purpose::LiveChange => etcd.flaw(&[]),
                Purpose::ResumedReboot => etcd.flaw(&itself).or_else(|| etcd.too_small_to_reboot(&machine.name)),
                Purpose::Reboot | Purpose::PlainReboot => {
                    etcd.flaw(&[]).or_else(|| etcd.too_small_to_reboot(&machine.name))
                }
            };
            match obstacle {
                // An alarm stays until somebody clears it.
                Some(alarm) if !etcd.alarms.is_empty() => Err(Cause::Unsafe(alarm.to_string())),
                None if purpose != Purpose::Join => Ok(Look::unless(self.ailing_peer(machine, &etcd, peers).await?)),
                obstacle => Ok(Look::unless(obstacle)),
            }
        })
        .await
    }

    /// Whether its member is down, and the quorum either does without it or is lost anyway.
    async fn is_of_no_use_to_etcd(&self, machine: &Machine, etcd: Option<&Etcd>) -> Result<bool> {
        let Some(etcd) = etcd else {
            let services = machine.client().services().await?;
            return Ok(!services.iter().any(|service| service.id == "etcd" && service.healthy));
        };
        let healthy = etcd.members.iter().filter(|member| member.healthy && !member.learner).count();
        Ok(etcd.member(&machine.name).is_none_or(|member| !member.healthy) && healthy * 2 > etcd.voters())
    }

    /// A change that broke one control plane must not go on to a sound one, not even in a later run.
    async fn ailing_peer(&self, machine: &Machine, etcd: &Etcd, peers: &mut [Peer<'_>]) -> Result<Option<Awaited>> {
        let members = peers.iter_mut().filter(|(peer, _)| etcd.member(&peer.name).is_some());
        let looks = members.map(|(peer, watch)| async move { (*peer, self.ailment(peer, watch).await) });
        let mut ailments = Vec::new();
        for (peer, ailment) in join_all(looks).await {
            match ailment {
                Ok(ailment) => {
                    ailments.extend(ailment.map(|why| Ok(Awaited::new(format!("waiting for {}", peer.name), why))))
                }
                Err(Cause::Hopeless(why)) => {
                    ailments.push(Err(Cause::Hopeless(format!("{} is not well: {why}", peer.name))))
                }
                Err(cause) => return Err(cause),
            }
        }
        // If it is unwell too there is nothing left to protect, and the step may be the cure for both.
        if ailments.is_empty() || self.is_ailing(&machine.name).await {
            return Ok(None);
        }
        ailments.swap_remove(0).map(Some)
    }

    /// What keeps a control plane from serving with the settings that it has.
    async fn ailment(&self, machine: &Machine, watch: &mut Watch) -> Result<Option<Awaited>> {
        let (outlook, programs) = tokio::join!(watch.look(machine.client()), programs_of(machine));
        if let Some(lack) = awaited(outlook?)? {
            return Ok(Some(lack));
        }
        self.stale_component(machine, &programs?).await
    }

    pub(super) async fn is_ailing(&self, name: &str) -> bool {
        let Some(machine) = self.cluster.machine(name) else { return false };
        let mut watch = Watch::new(Readiness::Running, self.cluster.timing.grace());
        matches!(self.ailment(machine, &mut watch).await, Ok(Some(_)) | Err(Cause::Hopeless(_)))
    }

    pub(super) async fn is_sound_leader(&self, name: &str) -> bool {
        let Some(machine) = self.cluster.machine(name) else { return false };
        // Asked in this order because calls about etcd hang on a machine that does not run it.
        machine.client().machine_status().await.is_ok_and(|status| status.is_ready_but_for_node())
            && machine.client().etcd_status().await.is_ok_and(|status| status.leader == status.member_id)
    }

    /// Spares the cluster an election. If it fails, there is one.
    pub(super) async fn step_down(&self, machine: &Machine) {
        if machine.is_control_plane()
            && self.cluster.control_planes().count() > 1
            && self.is_sound_leader(&machine.name).await
        {
            let _ = machine.client().etcd_forfeit_leadership().await;
        }
    }

    pub(super) async fn snapshot(&self, machine: &Machine) -> Result<String> {
        self.say(machine, "taking a snapshot of etcd");
        let Options { snapshot_folder: folder, snapshot_recipients: recipients, .. } = self.options;
        talforge_fs::keep_out_of_git(folder).map_err(snapshot::Error::Write)?;
        let take = async || {
            snapshot::download(machine.client(), Source::Etcd, recipients, snapshot::new_file_in(folder)?).await
        };
        let (file, summary) = self.retry(machine, take).await?;
        let path = snapshot::name_and_keep(file, &summary, recipients)?;
        Ok(format!("snapshot saved as {}", path.display()))
    }
}
