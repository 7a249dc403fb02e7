//! Waiting for a machine to be well.

use talforge_api::proto::specs::InstallPhase;
use talforge_api::{MachineStatus, Stage};
use talforge_config::Version;

use super::run::{Look, Result, Run};
use crate::cluster::Machine;
use crate::kubernetes::KubeNode;
use crate::observe::{Glance, is_steady};
use crate::{Cause, Readiness};

impl Run<'_> {
    pub(super) async fn wait_until(&self, machine: &Machine, until: Readiness) -> Result<()> {
        self.wait(machine, async || self.shortfall(machine, until).await.map(Look::unless)).await
    }

    /// What the machine still lacks. It is asked over the Talos API alone, which also works through `via`.
    pub(super) async fn shortfall(&self, machine: &Machine, until: Readiness) -> Result<Option<String>> {
        let client = machine.client();
        let status = client.machine_status().await?;
        let reached = match until {
            Readiness::Configured => true,
            _ if status.is_ready() => true,
            Readiness::Running => status.is_ready_but_for_node(),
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
                Some(InstallPhase::WaitingForReboot) => return Ok(Some("installed: it waits for a reboot".to_owned())),
                _ => {}
            }
        }
        if machine.is_control_plane() && status.stage == Stage::Booting {
            // A join or a restore that fails shows nowhere else.
            let etcd = client.services().await?.into_iter().find(|service| service.id == "etcd");
            match etcd {
                Some(etcd) if etcd.state == "Failed" => return Ok(Some(format!("etcd failed: {}", etcd.message))),
                Some(etcd) if etcd.state == "Preparing" => {
                    return Ok(Some(format!("waiting to join etcd: {}", etcd.message)));
                }
                _ => {}
            }
        }
        Ok(Some(describe(&status)))
    }

    /// Waits until the machine is not on its way down, and makes sure that it is the right one.
    pub(super) async fn steady(&self, machine: &Machine) -> Result<Glance> {
        let look = async || {
            let glance = Glance::read(machine).await?;
            Ok(if is_steady(&glance.status) {
                Look::Done(glance)
            } else {
                Look::Waiting(glance.status.stage.to_string())
            })
        };
        let glance = self.wait(machine, look).await?;
        glance.impostor.clone().map_or(Ok(glance), |reason| Err(Cause::Unsafe(reason)))
    }

    pub(super) async fn release(&self, machine: &Machine) -> Result<Version> {
        Ok(self.insist(machine, async || machine.client().version().await).await?.release)
    }

    pub(super) async fn kube_node(&self, machine: &Machine, glance: &Glance) -> Result<Option<KubeNode>> {
        self.kube(machine, async |kubernetes| kubernetes.node(&glance.name).await).await
    }

    pub(super) async fn wait_for_reboot(&self, machine: &Machine, old_boot: &str) -> Result<()> {
        self.wait(machine, async || {
            machine.locate().await;
            let same = match machine.client().boot_id().await {
                Err(error) if error.is_silent() => {
                    return Ok(Look::Waiting(format!("rebooting: {error}")));
                }
                boot => boot? == old_boot,
            };
            Ok(Look::unless(same.then(|| "rebooting: it has not gone down yet".to_owned())))
        })
        .await
    }
}

/// The health that a machine has, and so has to get back after a change.
pub(super) fn readiness_of(status: &MachineStatus, node: Option<&KubeNode>) -> Readiness {
    match node {
        Some(_) if status.is_ready() => Readiness::Ready,
        Some(_) if status.is_ready_but_for_node() => Readiness::Registered,
        None if status.is_ready_but_for_node() => Readiness::Running,
        _ => Readiness::Configured,
    }
}

fn describe(status: &MachineStatus) -> String {
    let Some(unmet) = status.unmet.first().filter(|_| status.stage == Stage::Running) else {
        return status.to_string();
    };
    let awaited = match unmet.name.as_str() {
        "staticPods" => "its static pods",
        "nodeReady" => "its Node",
        "time" => "its clock",
        "network" => "its network",
        _ => "its services",
    };
    format!("waiting for {awaited}: {}", unmet.reason)
}
