//! Deleting the objects that have left the bootstrap manifests.

use talforge_config::count;

use super::run::{Look, Result, Run};
use crate::cluster::Machine;
use crate::kubernetes::Doomed;

impl Run<'_> {
    /// The plan foresaw the manifests, and may be hours old. So each object is judged again, by those that the control
    /// planes have now.
    pub(super) async fn prune_manifests(&self, machine: &Machine, approved: &[Doomed]) -> Result<String> {
        let wanted = self.wait(machine, async || {
            let wanted = Box::pin(self.cluster.wanted_objects()).await;
            Ok(match wanted.doubt {
                Some(doubt) => Look::waiting("waiting for manifests", doubt),
                None => Look::Done(wanted.objects),
            })
        });
        let wanted = wanted.await?;
        self.confirm_lease(machine).await?;
        self.say(machine, "pruning the bootstrap manifests");
        let spared = self.kube(machine, async |kubernetes| kubernetes.prune_manifests(&wanted, approved).await).await?;
        for kept in &spared {
            self.warn(machine, &format!("{} is not deleted after all: {}", kept.object, kept.reason));
        }
        Ok(format!("{} deleted", count(approved.len().saturating_sub(spared.len()), "object")))
    }
}
