//! Changing the config of a running machine, and with it Kubernetes's components.

use talforge_api::{ApplyMode, Awaited, ImageStore, Readiness};
use talforge_config::{Capability, Component, Config, KubernetesVersion};
use tokio::time::{Instant, sleep};

use super::cycle::{Goal, note_for};
use super::etcd::Purpose;
use super::health::readiness_of;
use super::in_force::programs_of;
use super::run::{Look, Result, Run};
use crate::Cause;
use crate::cluster::Machine;
use crate::kubernetes::{KubeNode, Pending};
use crate::observe::NodeProbe;
use crate::plan::Method;

impl Run<'_> {
    pub(super) async fn configure(
        &self,
        machine: &Machine,
        config: &Config,
        method: Method,
        changes_manifests: bool,
        is_inert: bool,
    ) -> Result<String> {
        self.dry_run(machine, config, method).await?;
        // Before the change, so that a kill in between costs a needless sync and not a missing one.
        if changes_manifests {
            self.mark_manifests_due(machine).await?;
        }
        match method {
            Method::Reboot => self.cycle(machine, Goal::Config(config)).await?,
            Method::Live if is_inert => self.change_installer(machine, config).await?,
            Method::Live | Method::Try => self.change_live(machine, config, method == Method::Try).await?,
            Method::Stage => {
                self.confirm_lease(machine).await?;
                self.send(machine, config, ApplyMode::Staged).await?;
                return Ok("config saved for the next boot".to_owned());
            }
        }
        Ok("config changed".to_owned())
    }

    pub(super) async fn upgrade_component(
        &self,
        machine: &Machine,
        component: Component,
        to: &KubernetesVersion,
        config: &Config,
    ) -> Result<String> {
        self.dry_run(machine, config, Method::Live).await?;
        if component != Component::Kubelet {
            self.mark_manifests_due(machine).await?;
        }
        self.change_live(machine, config, false).await?;
        Ok(format!("{component} {to}"))
    }

    /// Nothing that runs reads the installer's name, so there is no health to look at before or after.
    async fn change_installer(&self, machine: &Machine, config: &Config) -> Result<()> {
        self.confirm_lease(machine).await?;
        self.send(machine, config, ApplyMode::NoReboot).await
    }

    /// With `on_trial`, the config is first tried, and is made to stay only if the machine can still be reached.
    async fn change_live(&self, machine: &Machine, config: &Config, on_trial: bool) -> Result<()> {
        let before = self.steady(machine).await?;
        let node = self.kube_node(machine, &before).await?;
        let earlier = node.as_ref().and_then(|node| node.note.as_ref());
        let was_tried = earlier.is_some_and(|note| note.step == Pending::Try);
        self.await_etcd(machine, if earlier.is_some() { Purpose::Repair } else { Purpose::LiveChange }).await?;
        let baseline = self.baseline(machine).await?;
        let mark = self.retry(machine, async || machine.client().log_mark().await).await?;
        self.confirm_lease(machine).await?;
        if on_trial {
            self.try_out(machine, config, &before, node.as_ref()).await?;
        }
        self.send(machine, config, ApplyMode::NoReboot).await?;
        // The config is saved now, so nothing is left for a later run to send again.
        if let Some(node) = &node
            && (on_trial || was_tried)
        {
            self.kube(machine, async |kubernetes| kubernetes.end_step(&node.name).await).await?;
        }

        machine.set_api_port(config.api_port());
        sleep(self.cluster.timing.settle).await;
        // Talos keeps the old program running if it cannot make the new one's settings, so no wait would show these.
        for setting in self.retry(machine, async || machine.client().failed_settings(&mark).await).await? {
            if setting.is_fatal {
                return Err(Cause::Hopeless(format!("{}; mend that before the node reboots", setting.message)));
            }
            self.warn(machine, &setting.message);
        }
        // It has to be as well as it was. One that was unwell is owed nothing, but for what this change restarts.
        let mut until = readiness_of(&before.status, node.as_ref());
        if self.situation.has_quorum && until == Readiness::Configured {
            let now = self.retry(machine, async || programs_of(machine).await).await?;
            if now.restarts_since(&baseline.programs) {
                until = Readiness::Running;
            }
        }
        self.see_in_force(machine, &baseline, Some(config), until).await
    }

    pub(super) async fn send(&self, machine: &Machine, config: &Config, mode: ApplyMode) -> Result<()> {
        self.say(machine, if mode == ApplyMode::Staged { "staging its config" } else { "sending its config" });
        let text = config.to_yaml();
        let applied = self.retry(machine, async || machine.client().apply(&text, mode).await).await?;
        for warning in &applied.warnings {
            self.warn(machine, warning);
        }
        Ok(())
    }

    /// Succeeds once the machine answers a new connection with the config in force. Nothing else on the node shows a
    /// config that is being tried in its first boot, hence the note.
    async fn try_out(
        &self,
        machine: &Machine,
        config: &Config,
        before: &NodeProbe,
        node: Option<&KubeNode>,
    ) -> Result<()> {
        let (timing, text) = (&self.cluster.timing, config.to_yaml());
        let name = node.map(|node| node.name.as_str());
        if let Some(name) = name {
            let note = note_for(Pending::Try, before, node);
            self.kube(machine, async |kubernetes| kubernetes.begin_step(name, &note).await).await?;
        }
        self.say(machine, "trying its config");
        // Sent once only: a second try would make the first one the config to go back to.
        let mode = ApplyMode::Try(timing.try_window);
        if let Err(cause) = self.trigger(machine, async || machine.client().apply(&text, mode).await.map(drop)).await {
            return Err(self.back_out(machine, name, cause).await);
        }
        sleep(timing.settle).await;
        let answers = self.wait_at_most(timing.try_window * 3 / 4, &machine.name, async || {
            let active = self.cluster.redial(machine).active_config().await?;
            Ok(Look::unless(
                (active.as_ref() != Some(&text)).then(|| Awaited::plain("the tried config is not in force")),
            ))
        });
        match answers.await {
            Err(Cause::Stuck { .. }) => {
                self.say(machine, "waiting for it to take the config back");
                self.steady(machine).await?;
                Err(self.back_out(machine, name, Cause::TryFailed).await)
            }
            Ok(()) => {
                machine.locate().await;
                Ok(())
            }
            Err(cause) => Err(cause),
        }
    }

    pub(super) async fn pull_images(&self, machine: &Machine, images: &[(Component, String)]) -> Result<String> {
        if !self.release(machine).await?.has(Capability::ImagePull) {
            return Ok("its Talos pulls images only when it needs them".to_owned());
        }
        for (component, image) in images {
            self.say(machine, &format!("pulling {image}"));
            let store = if *component == Component::Kubelet { ImageStore::System } else { ImageStore::Cri };
            self.retry(machine, async || machine.client().pull_image(store, image).await).await?;
        }
        Ok("images pulled".to_owned())
    }

    /// Nothing else would tell a later run that the manifests have changed.
    async fn mark_manifests_due(&self, machine: &Machine) -> Result<()> {
        let name = self.steady(machine).await?.name;
        self.kube(machine, async |kubernetes| kubernetes.set_manifests_due(&name, true).await).await
    }

    pub(super) async fn sync_manifests(&self, machine: &Machine) -> Result<String> {
        if !self.situation.has_kubernetes {
            self.warn(machine, "Kubernetes does not answer, so the bootstrap manifests are not synced");
            return Ok("manifests left as they are".to_owned());
        }
        // Talos fetches manifests by URL in the background, and the mark would be cleared without a late one.
        let grace_end = Instant::now() + self.cluster.timing.grace();
        self.wait(machine, async || {
            let awaited = machine.client().awaited_manifests().await?;
            if awaited.is_empty() {
                return Ok(Look::Done(()));
            }
            if Instant::now() >= grace_end
                && let Some(reason) = machine.client().failing_download().await?
            {
                return Err(Cause::Hopeless(reason));
            }
            Ok(Look::waiting("waiting for manifests", format_args!("Talos has not fetched {}", awaited.join(", "))))
        })
        .await?;
        let objects = self.retry(machine, async || machine.client().manifests().await).await?;
        self.confirm_lease(machine).await?;
        self.say(machine, "syncing the bootstrap manifests");
        self.kube(machine, async |kubernetes| {
            kubernetes.sync_manifests(&objects).await?;
            for node in kubernetes.nodes().await?.iter().filter(|node| node.manifests_due) {
                kubernetes.set_manifests_due(&node.name, false).await?;
            }
            Ok(())
        })
        .await?;
        Ok(format!("{} objects synced", objects.len()))
    }
}
