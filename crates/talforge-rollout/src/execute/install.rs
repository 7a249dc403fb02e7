//! Giving a machine in maintenance mode its config, and riding out the install.

use talforge_api::{ApplyMode, Error as Call};

use super::etcd::Purpose;
use super::run::{Look, Result, Run};
use crate::cluster::{Contact, Machine};
use crate::observe::{Glance, Unconfigured};
use crate::plan::admit;
use crate::target::Target;
use crate::{Cause, Readiness};

impl Run<'_> {
    pub(super) async fn install(&self, machine: &Machine, until: Readiness, joins_etcd: bool) -> Result<String> {
        let target = self.request.targets().and_then(|targets| targets.get(&machine.name));
        let target = target.ok_or_else(|| Cause::Unsafe("it has no config".to_owned()))?;
        if joins_etcd {
            self.gate(machine, Purpose::Join).await?;
        }
        self.wait(machine, async || self.deliver(machine, target).await).await?;

        let mut has_left_maintenance = false;
        self.wait(machine, async || match self.cluster.contact(machine).await {
            Contact::Ours(_) => {
                has_left_maintenance = true;
                self.shortfall(machine, until).await.map(Look::unless)
            }
            Contact::Maintenance(_) if has_left_maintenance => Err(Cause::InstallFailed),
            Contact::Maintenance(_) => {
                Ok(Look::Waiting("installing: it has its config, and is still in maintenance mode".to_owned()))
            }
            Contact::Silent(reason) if has_left_maintenance => Ok(Look::Waiting(format!("rebooting: {reason}"))),
            Contact::Silent(reason) => Ok(Look::Waiting(format!("installing: {reason}"))),
            Contact::Untrusted(reason) => Ok(Look::Waiting(format!("not trusted yet: {reason}"))),
        })
        .await?;

        // The Node of an earlier life may still carry a cordon of ours.
        if self.lease.is_some() {
            let glance = self.steady(machine).await?;
            if let Some(node) = self.kube_node(machine, &glance).await? {
                self.kube(machine, async |kubernetes| kubernetes.end_step(&node.name).await).await?;
            }
        }
        Ok(until.to_string())
    }

    /// Done once the machine has a config. The checks and the config go through one client, which is tied to one key.
    async fn deliver(&self, machine: &Machine, target: &Target) -> Result<Look<()>> {
        let client = match self.cluster.contact(machine).await {
            Contact::Maintenance(client) => client,
            Contact::Silent(reason) => return Ok(Look::Waiting(format!("waiting for the machine: {reason}"))),
            Contact::Untrusted(reason) => return Err(Cause::Unsafe(reason)),
            Contact::Ours(_) => {
                let impostor = Glance::read(machine).await?.impostor;
                return impostor.map_or(Ok(Look::Done(())), |reason| Err(Cause::Unsafe(reason)));
            }
        };
        let unless_untrusted = |error: Call| match error {
            Call::Certificate { .. } => Cause::Unsafe(error.to_string()),
            other => other.into(),
        };
        admit(target, &Unconfigured::read(machine, &client).await.map_err(unless_untrusted)?).map_err(Cause::Unsafe)?;
        self.confirm_lease(machine).await?;
        self.say(machine, "sending its config");
        let applied = client.apply(&target.config.to_yaml(), ApplyMode::Auto).await.map_err(unless_untrusted)?;
        applied.warnings.iter().for_each(|warning| self.warn(machine, warning));
        Ok(Look::Done(()))
    }
}
