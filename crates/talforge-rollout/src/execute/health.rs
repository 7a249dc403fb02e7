//! Waiting for a machine to be well.

use talforge_api::{MachineStatus, Outlook};
use talforge_config::Version;

use super::run::{Look, Result, Run};
use crate::cluster::Machine;
use crate::kubernetes::KubeNode;
use crate::observe::Glance;
use crate::{Cause, Readiness};

impl Run<'_> {
    /// Waits until the machine is not on its way down, and makes sure that it is the right one.
    pub(super) async fn steady(&self, machine: &Machine) -> Result<Glance> {
        let look = async || {
            let glance = self.cluster.glance_at(machine).await?;
            Ok(if glance.is_steady { Look::Done(glance) } else { Look::Waiting(glance.status.stage.to_string()) })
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

/// What a machine still lacks. What waiting cannot cure is an error.
pub(super) fn awaited(outlook: Outlook) -> Result<Option<String>> {
    match outlook {
        Outlook::Reached => Ok(None),
        Outlook::Waiting(lack) => Ok(Some(lack)),
        Outlook::Hopeless(reason) => Err(Cause::Hopeless(reason)),
    }
}
