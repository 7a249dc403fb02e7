//! Taking a machine out of its cluster.

use talforge_api::{Code, Reset};

use super::cycle::note_for;
use super::etcd::Purpose;
use super::run::{Look, Result, Run};
use crate::Cause;
use crate::cluster::{Contact, Machine};
use crate::kubernetes::Pending;
use crate::plan::Wipe;

impl Run<'_> {
    pub(super) async fn remove(
        &self,
        machine: &Machine,
        drain: bool,
        leave_etcd: bool,
        wipe: Option<Wipe>,
        delete_node: Option<&str>,
    ) -> Result<String> {
        if leave_etcd {
            self.gate(machine, Purpose::Leave).await?;
        }
        if drain {
            self.drain_for_good(machine).await?;
        }
        if leave_etcd {
            self.leave_etcd(machine).await?;
        }
        if let Some(wipe) = wipe {
            self.wipe(machine, wipe).await?;
        }
        // Not before the wipe: a kubelet that starts again would register anew.
        if let Some(name) = delete_node {
            self.confirm_lease(machine).await?;
            self.kube(machine, async |kubernetes| kubernetes.delete_node(name).await).await?;
        }
        match wipe {
            Some(Wipe::ConfigAndData) => self.await_maintenance(machine).await,
            Some(Wipe::SystemDisk) => Ok("wiping its disk, and then powering off".to_owned()),
            None => Ok("removed from the cluster".to_owned()),
        }
    }

    async fn drain_for_good(&self, machine: &Machine) -> Result<()> {
        let glance = self.steady(machine).await?;
        let node = self.kube_node(machine, &glance).await?;
        let fresh = node.as_ref().filter(|node| node.note.is_none()).map(|node| node.name.as_str());
        match self.vacate(machine, node.as_ref(), &note_for(Pending::Reset, &glance, node.as_ref())).await {
            Err(cause) => Err(self.back_out(machine, fresh, cause).await),
            drained => drained,
        }
    }

    /// A healthy member leaves by itself. Any other is removed by one that stays.
    async fn leave_etcd(&self, machine: &Machine) -> Result<()> {
        self.gate(machine, Purpose::Leave).await?;
        self.confirm_lease(machine).await?;
        self.say(machine, "leaving etcd");
        self.step_down(machine).await;
        let nodes = self.cluster.observe().await.nodes;
        self.wait(machine, async || {
            let Some(etcd) = self.cluster.observe_etcd().await.map(|etcd| etcd.named_after(&nodes)) else {
                return Ok(Look::Waiting("etcd has no quorum".to_owned()));
            };
            let Some(member) = etcd.member(&machine.name) else { return Ok(Look::Done(())) };
            if let Some(reason) = etcd.cannot_lose(&machine.name) {
                return Ok(Look::Waiting(reason));
            }
            let stays =
                |peer: &&Machine| peer.name != machine.name && etcd.member(&peer.name).is_some_and(|peer| peer.healthy);
            let left = match self.cluster.control_planes().find(stays) {
                Some(peer) if !member.healthy => peer.client().etcd_remove_member(member.id).await,
                _ => machine.client().etcd_leave().await,
            };
            match left {
                Err(error) if error.code() != Some(Code::NotFound) => Err(error.into()),
                _ => Ok(Look::Done(())),
            }
        })
        .await
    }

    async fn wipe(&self, machine: &Machine, wipe: Wipe) -> Result<()> {
        let boot = self.steady(machine).await?.boot_id;
        self.confirm_lease(machine).await?;
        self.say(machine, "wiping");
        // Not graceful: the drain and etcd are seen to, and Talos's own drain would override disruption budgets.
        let reset = match wipe {
            Wipe::ConfigAndData => Reset { graceful: false, reboot: true, wipe: talforge_api::Wipe::StateAndEphemeral },
            Wipe::SystemDisk => Reset { graceful: false, reboot: false, wipe: talforge_api::Wipe::SystemDisk },
        };
        self.trigger(machine, async || machine.client().reset(reset).await).await?;
        self.wait(machine, async || match machine.client().boot_id().await {
            Ok(now) if now == boot => Ok(Look::Waiting("wiping".to_owned())),
            Ok(_) => Err(still_configured()),
            Err(_) => Ok(Look::Done(())),
        })
        .await
    }

    /// Without its config a machine often has another address, so not finding it is no failure.
    async fn await_maintenance(&self, machine: &Machine) -> Result<String> {
        let found = self.wait_at_most(self.cluster.timing.node / 5, &machine.name, async || {
            match self.cluster.contact(machine).await {
                Contact::Maintenance(_) => Ok(Look::Done(())),
                Contact::Ours(_) if machine.client().machine_status().await?.stage == talforge_api::Stage::Running => {
                    Err(still_configured())
                }
                _ => Ok(Look::Waiting("rebooting into maintenance mode".to_owned())),
            }
        });
        match found.await {
            Ok(()) => Ok("in maintenance mode".to_owned()),
            Err(Cause::Stuck { .. }) => {
                Ok("reset, and not seen since; DHCP may have given it another address".to_owned())
            }
            Err(cause) => Err(cause),
        }
    }
}

fn still_configured() -> Cause {
    Cause::RolledBack("it has a config: the wipe failed, or its platform gave it one again".to_owned())
}
