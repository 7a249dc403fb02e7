//! Founding etcd, anew or from a snapshot. Talos guards only the one machine that is asked, so a cluster is founded
//! only when every control plane says that it has no data.

use talforge_api::bootstrap::{self, Survey};
use talforge_api::{EtcdData, Readiness, RebootMode, Reset, Watch, Wipe};

use super::health::awaited;
use super::run::{ETCD, Look, Result, Run};
use crate::Cause;
use crate::cluster::Machine;
use crate::plan::lost_etcd;
use crate::snapshot::Snapshot;

impl Run<'_> {
    pub(super) async fn bootstrap(&self, first: &Machine) -> Result<String> {
        // Every attempt asks everybody again, and goes to the same machine.
        self.wait_at_most(self.cluster.timing.node, ETCD, async || {
            // Workers are asked last, since there may be many and the control planes take minutes.
            let mut survey = self.survey(false).await;
            if matches!(survey, Survey::Empty) {
                survey = self.survey(true).await;
            }
            match survey {
                Survey::Founded => return Ok(Look::Done("bootstrapped already".to_owned())),
                Survey::Unsure(reason) => return Ok(Look::Waiting(reason)),
                Survey::RanBefore(evidence) => return Err(Cause::Unsafe(lost_etcd(&evidence))),
                Survey::Empty => self.check_control_planes().await?,
            }
            bootstrap::found(first.client()).await?;
            Ok(Look::Done(format!("bootstrapped on {}", first.name)))
        })
        .await
    }

    async fn survey(&self, with_workers: bool) -> Survey {
        let (mut control_planes, mut workers) = (Vec::new(), Vec::new());
        for machine in &self.cluster.machines {
            if machine.is_control_plane() {
                control_planes.push((machine.name.as_str(), machine.client()));
            } else if with_workers {
                workers.push((machine.name.as_str(), machine.client()));
            }
        }
        bootstrap::survey(&control_planes, &workers).await
    }

    /// Were two entries to lead to one machine, the control plane that nobody asked could have data.
    async fn check_control_planes(&self) -> Result<()> {
        for machine in self.cluster.control_planes() {
            if let Some(reason) = self.cluster.identify(machine).await?.0.impostor() {
                return Err(Cause::Unsafe(format!("for {}, {reason}", machine.name)));
            }
        }
        Ok(())
    }

    /// Talos tries to join for half an hour after a boot. This run may have been what the machine was waiting for.
    pub(super) async fn has_given_up(&self, machine: &Machine) -> Result<bool> {
        Ok(self.adds_members && machine.is_control_plane() && machine.client().etcd_gave_up().await?)
    }

    /// Reboots a control plane that has given up joining, if it has no data and there is a cluster to join.
    pub(super) async fn rejoin(&self, machine: &Machine) -> Result<bool> {
        // In this order, so that the machine that has just been bootstrapped is not taken for one without data.
        if !matches!(self.survey(false).await, Survey::Founded)
            || machine.client().etcd_data().await? != EtcdData::Empty
        {
            return Ok(false);
        }
        let before = self.steady(machine).await?;
        self.say(machine, "rebooting, since it has given up joining etcd");
        self.trigger(machine, async || machine.client().reboot(RebootMode::Default).await).await?;
        self.wait_for_reboot(machine, &before.boot_id).await?;
        Ok(true)
    }

    /// Not graceful: there is no quorum to leave, and no API server to drain by.
    pub(super) async fn wipe_etcd(&self, machine: &Machine, roll_back: bool) -> Result<String> {
        let before = self.steady(machine).await?;
        // The members may have found each other again while the plan was being read.
        if !roll_back && let Some(sign) = self.cluster.sign_of_quorum(false).await {
            return Err(Cause::Unsafe(format!("etcd may have a quorum again: {sign}")));
        }
        self.say(machine, "wiping etcd's data");
        let reset = Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral };
        self.trigger(machine, async || machine.client().reset(reset).await).await?;
        self.wait_for_reboot(machine, &before.boot_id).await?;
        Ok("etcd's data wiped".to_owned())
    }

    /// Uploads the snapshot once no control plane has data. Data that turns up afterwards is the restore's own, from an
    /// attempt whose answer was lost; data before that is the old cluster's, which must not be joined.
    pub(super) async fn restore(&self, first: &Machine, snapshot: &Snapshot) -> Result<String> {
        let watch = |machine| (machine, Watch::new(Readiness::Running, self.cluster.timing.grace()));
        let mut watches: Vec<_> = self.cluster.control_planes().map(watch).collect();
        let mut may_have_begun = false;
        self.wait(first, async || {
            match self.survey(false).await {
                Survey::Founded if may_have_begun => return Ok(Look::Done(())),
                Survey::Founded => return Err(Cause::Unsafe("a control plane still has etcd data".to_owned())),
                Survey::Unsure(reason) => {
                    for (machine, watch) in &mut watches {
                        check_not_stuck(machine, watch).await?;
                    }
                    return Ok(Look::Waiting(reason));
                }
                Survey::Empty | Survey::RanBefore(_) => self.check_control_planes().await?,
            }
            may_have_begun = true;
            self.say(first, "uploading the snapshot");
            Ok(Look::Done(first.client().etcd_recover(snapshot.reader(), !snapshot.summary().has_hash).await?))
        })
        .await?;
        Ok("restore begun".to_owned())
    }
}

/// Fails if a control plane will never get as far as saying that it has no data.
async fn check_not_stuck(machine: &Machine, watch: &mut Watch) -> Result<()> {
    if let Ok(EtcdData::Unknown(_)) = machine.client().etcd_data().await
        && let Ok(outlook) = watch.look(machine.client()).await
        && let Err(cause) = awaited(outlook)
    {
        return Err(Cause::Hopeless(format!("on {}, {cause}", machine.name)));
    }
    Ok(())
}
