//! Taking a machine out of its cluster.

use talforge_api::{Code, RebootMode, Reset};

use super::cycle::note_for;
use super::etcd::Purpose;
use super::run::{Look, Result, Run};
use crate::Cause;
use crate::cluster::{Contact, Machine};
use crate::kubernetes::Pending;
use crate::observe::{Etcd, Member, hex_id};
use crate::plan::Wipe;

impl Run<'_> {
    /// The order is such that a kill anywhere leaves something that the next run can finish. Above all, the member
    /// leaves etcd before its data is wiped: afterwards it would count towards the quorum and never vote.
    pub(super) async fn remove(
        &self,
        machine: &Machine,
        drain: bool,
        leave_etcd: bool,
        wipe: Option<Wipe>,
        delete_node: Option<&str>,
        ends_cluster: bool,
    ) -> Result<String> {
        // Its Node may have registered since the plan was made.
        let own_node = if wipe.is_some() { Some(self.steady(machine).await?.name) } else { None };
        // Asked before the drain as well, so that no pod moves for a removal that etcd cannot bear.
        if leave_etcd {
            self.await_etcd(machine, Purpose::Leave).await?;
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
        if !ends_cluster && let Some(name) = delete_node.or(own_node.as_deref()) {
            self.confirm_lease(machine).await?;
            self.kube(machine, async |kubernetes| kubernetes.delete_node(name).await).await?;
        }
        match wipe {
            Some(Wipe::ConfigAndData) => self.await_maintenance(machine).await,
            Some(Wipe::SystemDisk) => Ok("wiping its disk, and then powering off".to_owned()),
            None => Ok("removed from the cluster".to_owned()),
        }
    }

    pub(super) async fn remove_unlisted(&self, name: &str, member: Option<&str>, node: Option<&str>) -> Result<String> {
        self.wait_at_most(self.cluster.timing.node, name, async || {
            if let Some(lease) = self.lease {
                lease.confirm().await?;
            }
            if let Some(id) = member {
                let Some(etcd) = self.cluster.observe_etcd().await else { return Ok(no_quorum()) };
                if let Some(member) = etcd.members.iter().find(|member| hex_id(member.id) == id)
                    && let Look::Waiting(reason) = self.remove_member(&etcd, member).await?
                {
                    return Ok(Look::Waiting(reason));
                }
            }
            if let Some(node) = node {
                self.cluster.kubernetes.delete_node(node).await?;
            }
            Ok(Look::Done("removed from the cluster".to_owned()))
        })
        .await
    }

    async fn drain_for_good(&self, machine: &Machine) -> Result<()> {
        let probe = self.steady(machine).await?;
        let node = self.kube_node(machine, &probe).await?;
        let fresh = node.as_ref().filter(|node| node.note.is_none()).map(|node| node.name.as_str());
        match self.vacate(machine, node.as_ref(), &note_for(Pending::Reset, &probe, node.as_ref())).await {
            Err(cause) => Err(self.back_out(machine, fresh, cause).await),
            drained => drained,
        }
    }

    async fn leave_etcd(&self, machine: &Machine) -> Result<()> {
        self.await_etcd(machine, Purpose::Leave).await?;
        self.confirm_lease(machine).await?;
        self.say(machine, "leaving etcd");
        self.step_down(machine).await;
        let nodes = self.cluster.observe().await.nodes;
        self.wait(machine, async || {
            let Some(etcd) = self.cluster.observe_etcd().await else { return Ok(no_quorum()) };
            let etcd = self.cluster.name_members(etcd, &nodes);
            match etcd.member(&machine.name) {
                Some(member) => self.remove_member(&etcd, member).await,
                None => Ok(Look::Done(())),
            }
        })
        .await
    }

    /// A healthy member leaves by itself. Any other is removed by one that stays.
    async fn remove_member(&self, etcd: &Etcd, leaver: &Member) -> Result<Look<()>> {
        if let Some(reason) = etcd.cannot_lose_member(leaver) {
            return Ok(Look::Waiting(reason));
        }
        let asked = if leaver.healthy { Some(leaver) } else { etcd.members.iter().find(|member| member.healthy) };
        let Some(machine) = asked.and_then(|member| self.cluster.machine(member.machine.as_deref()?)) else {
            return Ok(no_quorum());
        };
        let client = machine.client();
        let left = if leaver.healthy { client.etcd_leave().await } else { client.etcd_remove_member(leaver.id).await };
        match left {
            Err(error) if error.code() != Some(Code::NotFound) => Err(error.into()),
            _ => Ok(Look::Done(())),
        }
    }

    /// Ends when the machine stops answering to the cluster's credentials, which is all that can be seen of a wipe.
    async fn wipe(&self, machine: &Machine, wipe: Wipe) -> Result<()> {
        let boot = self.steady(machine).await?.boot_id;
        self.confirm_lease(machine).await?;
        self.say(machine, "wiping");
        // Not graceful: the drain and etcd are seen to, and Talos's own drain would override disruption budgets.
        let reset = match wipe {
            Wipe::ConfigAndData => Reset { graceful: false, reboot: true, wipe: talforge_api::Wipe::StateAndEphemeral },
            Wipe::SystemDisk => Reset { graceful: false, reboot: false, wipe: talforge_api::Wipe::SystemDisk },
        };
        if !self.retry(machine, async || machine.client().needs_install().await).await? {
            self.trigger(machine, async || machine.client().reset(reset).await).await?;
        } else {
            // Talos refuses a reset here, and the config is only in memory.
            self.trigger(machine, async || machine.client().reboot(RebootMode::Default).await).await?;
        }
        self.wait(machine, async || match machine.client().boot_id().await {
            Ok(now) if now == boot => Ok(Look::waiting("wiping", "")),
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
                _ => Ok(Look::waiting("rebooting into maintenance mode", "")),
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

fn no_quorum<T>() -> Look<T> {
    Look::waiting("etcd has no quorum", "")
}

fn still_configured() -> Cause {
    Cause::RolledBack("it has a config: the wipe failed, or its platform gave it one again".to_owned())
}
