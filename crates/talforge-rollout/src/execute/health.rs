//! Waiting for a machine to be well.

use talforge_api::proto::specs::InstallPhase;
use talforge_api::{MachineStatus, Stage};

use super::run::{Look, Result, Run};
use crate::cluster::Machine;
use crate::kubernetes::KubeNode;
use crate::observe::Running;
use crate::{Cause, Readiness};

impl Run<'_> {
    pub(super) async fn wait_until(&self, machine: &Machine, until: Readiness) -> Result<()> {
        self.wait(machine, async || self.shortfall(machine, until).await.map(Look::unless)).await
    }

    /// What the machine still lacks. It is asked over the Talos API alone, which also works through `via`.
    pub(super) async fn shortfall(&self, machine: &Machine, until: Readiness) -> Result<Option<String>> {
        let client = &machine.client;
        let status = client.machine_status().await?;
        let reached = match until {
            Readiness::Configured => true,
            _ if status.is_ready() => true,
            Readiness::Registered => status.is_ready_but_for_node() && client.node_status().await?.is_some(),
            Readiness::Ready => false,
        };
        if reached {
            return Ok(None);
        }
        if status.stage != Stage::Running {
            match client.install_status().await?.map(|install| install.phase()) {
                Some(InstallPhase::Failed) => return Err(Cause::InstallFailed),
                Some(InstallPhase::Pending | InstallPhase::Installing) => return Ok(Some("installing".to_owned())),
                _ => {}
            }
        }
        if machine.is_control_plane() && status.stage == Stage::Booting {
            // A join or a restore that fails shows nowhere else.
            let etcd = client.services().await?.into_iter().find(|service| service.id == "etcd");
            match etcd {
                Some(etcd) if etcd.state == "Failed" => return Ok(Some(format!("etcd failed: {}", etcd.message))),
                Some(etcd) if etcd.state == "Preparing" => return Ok(Some("waiting to join etcd".to_owned())),
                _ => {}
            }
        }
        Ok(Some(describe(&status)))
    }

    /// Everything about the machine, once it is not on its way down.
    pub(super) async fn steady(&self, machine: &Machine) -> Result<Running> {
        let running = self
            .wait(machine, async || {
                let running = Running::read(machine, machine.client.version().await?.release).await?;
                Ok(if running.is_steady() {
                    Look::Done(running)
                } else {
                    Look::Waiting(running.status.stage.to_string())
                })
            })
            .await?;
        running.impostor.clone().map_or(Ok(running), |reason| Err(Cause::Unsafe(reason)))
    }

    pub(super) async fn kube_node(&self, machine: &Machine, running: &Running) -> Result<Option<KubeNode>> {
        let name = running.nodename.as_ref().unwrap_or(&machine.hostname);
        self.kube(machine, async |kubernetes| kubernetes.node(name).await).await
    }

    pub(super) async fn wait_for_reboot(&self, machine: &Machine, old_boot: &str) -> Result<()> {
        self.wait(machine, async || {
            let same = match machine.client.boot_id().await {
                Err(error) if error.is_silent() => {
                    return Ok(Look::Waiting("rebooting, and not answering yet".to_owned()));
                }
                boot => boot? == old_boot,
            };
            Ok(Look::unless(same.then(|| "waiting for it to reboot".to_owned())))
        })
        .await
    }
}

/// The health that a machine has, and so has to get back after a change.
pub(super) fn readiness_of(running: &Running, node: Option<&KubeNode>) -> Readiness {
    match &running.status {
        status if status.is_ready() => Readiness::Ready,
        status if status.is_ready_but_for_node() && node.is_some() => Readiness::Registered,
        _ => Readiness::Configured,
    }
}

fn describe(status: &MachineStatus) -> String {
    match status.unmet.first() {
        Some(unmet) if status.stage == Stage::Running => format!("running; {}", unmet.reason),
        _ => status.to_string(),
    }
}
