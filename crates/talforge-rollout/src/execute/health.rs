//! Waiting for a machine to be well.

use talforge_api::{Awaited, MachineStatus, Outlook, Watch};
use talforge_config::Version;

use super::run::{Look, Result, Run};
use crate::cluster::Machine;
use crate::kubernetes::KubeNode;
use crate::observe::NodeProbe;
use crate::{Cause, Readiness};

impl Run<'_> {
    /// Waits until the machine is not on its way down, and makes sure that it is the right one.
    pub(super) async fn steady(&self, machine: &Machine) -> Result<NodeProbe> {
        let look = async || {
            let probe = self.cluster.probe(machine).await?;
            Ok(if probe.is_steady { Look::Done(probe) } else { Look::waiting(&probe.status.stage.to_string(), "") })
        };
        let probe = self.wait(machine, look).await?;
        probe.impostor.clone().map_or(Ok(probe), |reason| Err(Cause::Unsafe(reason)))
    }

    pub(super) async fn release(&self, machine: &Machine) -> Result<Version> {
        Ok(self.retry(machine, async || machine.client().version().await).await?.release)
    }

    pub(super) async fn kube_node(&self, machine: &Machine, probe: &NodeProbe) -> Result<Option<KubeNode>> {
        self.kube(machine, async |kubernetes| kubernetes.node(&probe.name).await).await
    }

    /// One look of a wait for the machine: what it still lacks.
    pub(super) async fn lack(&self, machine: &Machine, watch: &mut Watch) -> Result<Option<Awaited>> {
        let is_cluster_up = async { self.cluster.kubernetes.has_a_node().await.unwrap_or(false) };
        awaited(watch.look_in_cluster(machine.client(), Box::pin(is_cluster_up)).await?)
    }

    /// Silence is no proof, and nor is an answer: the API stays up for most of a shutdown. Only a new boot id is.
    pub(super) async fn wait_for_reboot(&self, machine: &Machine, old_boot: &str) -> Result<()> {
        self.wait(machine, async || {
            machine.locate().await;
            let same = match machine.client().boot_id().await {
                Err(error) if error.is_silent() => {
                    return Ok(Look::waiting("rebooting", error));
                }
                boot => boot? == old_boot,
            };
            Ok(Look::unless(same.then(|| Awaited::new("rebooting", "it has not gone down yet"))))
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
pub(super) fn awaited(outlook: Outlook) -> Result<Option<Awaited>> {
    match outlook {
        Outlook::Reached => Ok(None),
        Outlook::Waiting(lack) => Ok(Some(lack)),
        Outlook::Hopeless(reason) => Err(Cause::Hopeless(reason)),
    }
}
