//! The steps and checks that concern etcd.

use futures::future::join_all;
use talforge_api::{Code, EtcdData, Reset, Wipe};
use talforge_secrets::files;

use super::run::{ETCD, Look, Result, Run};
use crate::cluster::Machine;
use crate::observe::Etcd;
use crate::snapshot::{self, Snapshot};
use crate::{Cause, Request};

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
    /// Waits until the cluster can bear it. Workers pass.
    pub(super) async fn gate(&self, machine: &Machine, purpose: Purpose) -> Result<()> {
        if !machine.is_control_plane()
            || matches!(purpose, Purpose::LiveChange | Purpose::Repair) && self.options.holder.is_none()
        {
            return Ok(());
        }
        self.wait(machine, async || {
            let etcd = self.cluster.observe_etcd().await;
            if purpose == Purpose::PlainReboot && self.is_of_no_use_to_etcd(machine, etcd.as_ref()).await? {
                return Ok(Look::Done(()));
            }
            let Some(etcd) = etcd else { return Ok(Look::Waiting("etcd has no quorum".to_owned())) };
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
                Some(alarm) if !etcd.alarms.is_empty() => Err(Cause::Unsafe(alarm)),
                None if purpose != Purpose::Join => Ok(Look::unless(self.ailing_peer(machine, &etcd).await?)),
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
    async fn ailing_peer(&self, machine: &Machine, etcd: &Etcd) -> Result<Option<String>> {
        if !machine.client().machine_status().await?.is_ready_but_for_node() {
            return Ok(None);
        }
        for peer in
            self.cluster.control_planes().filter(|peer| peer.name != machine.name && etcd.member(&peer.name).is_some())
        {
            let status = peer.client().machine_status().await?;
            if !status.is_ready_but_for_node() {
                return Ok(Some(format!("waiting for {}, which is {status}", peer.name)));
            }
        }
        Ok(None)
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

    pub(super) async fn bootstrap(&self, first: &Machine) -> Result<String> {
        // Every attempt asks everybody again, and goes to the same machine.
        self.wait_at_most(self.cluster.timing.node, ETCD, async || {
            match self.etcd_data().await {
                EtcdData::Present => return Ok(Look::Done("bootstrapped already".to_owned())),
                EtcdData::Unknown(reason) => return Ok(Look::Waiting(reason)),
                EtcdData::Empty => {}
            }
            match first.client().bootstrap().await {
                Err(error) if error.code() != Some(Code::AlreadyExists) => Err(error.into()),
                _ => Ok(Look::Done(format!("bootstrapped on {}", first.name))),
            }
        })
        .await
    }

    /// Empty only if every control plane says so itself.
    async fn etcd_data(&self) -> EtcdData {
        let answers = join_all(self.cluster.control_planes().map(|machine| machine.client().etcd_data())).await;
        if answers.contains(&Ok(EtcdData::Present)) {
            return EtcdData::Present;
        }
        let unsure = self.cluster.control_planes().zip(&answers).filter(|(_, answer)| **answer != Ok(EtcdData::Empty));
        match unsure.map(|(machine, _)| machine.name.as_str()).collect::<Vec<_>>().join(", ") {
            names if names.is_empty() => EtcdData::Empty,
            names => EtcdData::Unknown(format!(
                "waiting for the control planes: no word from {names} that there is no etcd data"
            )),
        }
    }

    pub(super) async fn snapshot(&self, machine: &Machine) -> Result<String> {
        self.say(machine, "taking a snapshot of etcd");
        let snapshot =
            Snapshot::verified(self.insist(machine, async || machine.client().etcd_snapshot().await).await?)?;
        files::keep_out_of_git(&self.options.snapshot_folder).map_err(snapshot::Error::Write)?;
        let path = snapshot.save_in(&self.options.snapshot_folder, &self.options.snapshot_recipients)?;
        Ok(format!("snapshot saved as {}", path.display()))
    }

    pub(super) async fn wipe_etcd(&self, machine: &Machine) -> Result<String> {
        let before = self.steady(machine).await?;
        self.say(machine, "wiping etcd's data");
        let reset = Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral };
        self.trigger(machine, async || machine.client().reset(reset).await).await?;
        self.wait_for_reboot(machine, &before.boot_id).await?;
        Ok("etcd's data wiped".to_owned())
    }

    pub(super) async fn restore(&self, first: &Machine) -> Result<String> {
        let Request::Recover { snapshot, .. } = self.request else {
            return Err(Cause::Unsafe("there is no snapshot".to_owned()));
        };
        let mut may_have_begun = false;
        self.wait(first, async || {
            match self.etcd_data().await {
                EtcdData::Present if may_have_begun => return Ok(Look::Done(())),
                EtcdData::Present => return Err(Cause::Unsafe("a control plane still has etcd data".to_owned())),
                EtcdData::Unknown(reason) => return Ok(Look::Waiting(reason)),
                EtcdData::Empty => may_have_begun = true,
            }
            self.say(first, "uploading the snapshot");
            Ok(Look::Done(first.client().etcd_recover(snapshot.bytes(), !snapshot.has_hash()).await?))
        })
        .await?;
        Ok("restore begun".to_owned())
    }
}
