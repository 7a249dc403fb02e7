//! Seeing a change come into force.
//!
//! Talos answers before it acts. The kubelet fetches static pods every 20 seconds and Talos reads their state every 15,
//! so for a while every sign of health is the old pods'. A step is done only when each component that it restarts has
//! been replaced, and has stayed well.

use talforge_api::{KubeletState, PodState, Readiness, WantedPod, Watch};
use talforge_config::{Component, Config, KubernetesVersion, ReleaseImage};
use tokio::time::Instant;

use super::health::awaited;
use super::run::{Look, Result, Run};
use crate::cluster::Machine;
use crate::kubernetes::mirror_of;

/// What a machine runs for Kubernetes at one moment. The default is a machine that has just booted.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Programs {
    wanted: Vec<WantedPod>,
    pods: Vec<PodState>,
    kubelet: Option<KubeletState>,
    /// Its own API server answers from here, which a firewall may well prevent.
    is_reachable: bool,
}

impl Programs {
    pub(super) async fn of_talos(machine: &Machine) -> talforge_api::Result<Self> {
        let client = machine.client();
        let mut programs = Self { kubelet: client.kubelet().await?, ..Self::default() };
        if machine.is_control_plane() {
            (programs.wanted, programs.pods) = tokio::try_join!(client.wanted_pods(), client.pod_states())?;
        }
        Ok(programs)
    }

    /// What still holds of it after a reboot.
    pub(super) fn rebooted(&self) -> Self {
        Self { is_reachable: self.is_reachable, ..Self::default() }
    }

    /// Whether Talos now asks for any of them anew.
    pub(super) fn restarts_since(&self, before: &Self) -> bool {
        self.restarted_pods(before).next().is_some() || self.has_new_kubelet(before)
    }

    fn restarted_pods<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = &'a WantedPod> {
        self.wanted.iter().filter(|wanted| !before.wanted.contains(wanted))
    }

    fn has_new_kubelet(&self, before: &Self) -> bool {
        matches!((&before.kubelet, &self.kubelet), (Some(old), Some(new)) if old.version != new.version)
    }

    fn container(&self, wanted: &WantedPod) -> Option<&str> {
        self.pods.iter().find(|pod| pod.component == wanted.component).map(|pod| pod.container.as_str())
    }

    /// The first program that has to restart and is still the one that ran before.
    fn survivor(&self, before: &Self) -> Option<&'static str> {
        let start = |programs: &Self| programs.kubelet.as_ref().and_then(|kubelet| kubelet.started.clone());
        if self.has_new_kubelet(before) && start(self) == start(before) {
            return Some("kubelet");
        }
        // Talos sees no pod while nobody has approved the kubelet's serving certificate.
        let survives =
            |wanted: &&WantedPod| !self.pods.is_empty() && self.container(wanted) == before.container(wanted);
        self.restarted_pods(before).find(survives).map(|wanted| wanted.component.name())
    }
}

impl Run<'_> {
    pub(super) async fn programs(&self, machine: &Machine) -> Result<Programs> {
        let mut programs = self.insist(machine, async || Programs::of_talos(machine).await).await?;
        if let Some(url) = machine.api_server().filter(|_| self.has_kubernetes) {
            programs.is_reachable = self.cluster.kubernetes.is_ready_at(&url).await.is_ok();
        }
        Ok(programs)
    }

    /// Waits until the machine is as well as `until` says, with everything that has changed since `before` in force.
    pub(super) async fn see_in_force(
        &self,
        machine: &Machine,
        before: &Programs,
        config: Option<&Config>,
        until: Readiness,
    ) -> Result<()> {
        let timing = &self.cluster.timing;
        // Without Kubernetes, a crash shows only when Talos next reads the pods' state.
        let hold = if self.has_kubernetes { timing.hold() } else { timing.hold() * 2 };
        let mut watch = Watch::new(until, timing.grace());
        let mut well_since: Option<(Instant, Programs)> = None;
        self.wait(machine, async || {
            let earlier = well_since.take();
            // Read before the health, which could otherwise be that of a program that has gone since.
            let now = Programs::of_talos(machine).await?;
            let lack = awaited(watch.look(machine.client()).await?)?;
            if until == Readiness::Configured {
                return Ok(Look::unless(lack));
            }
            let obstacle = match (lack, now.survivor(before)) {
                (Some(lack), _) => Some(lack),
                (None, Some(name)) => Some(format!("waiting for {name}: it has not started with the new settings")),
                (None, None) => self.not_in_force(machine, before, &now, config).await?,
            };
            if obstacle.is_some() || now.restarted_pods(before).next().is_none() {
                return Ok(Look::unless(obstacle));
            }
            let since = earlier.filter(|(_, then)| then.pods == now.pods).map_or_else(Instant::now, |(since, _)| since);
            well_since = Some((since, now));
            Ok(Look::unless((since.elapsed() < hold).then(|| "seeing that its control plane stays well".to_owned())))
        })
        .await
    }

    async fn not_in_force(
        &self,
        machine: &Machine,
        before: &Programs,
        now: &Programs,
        config: Option<&Config>,
    ) -> Result<Option<String>> {
        if let Some(config) = config
            && let Some(behind) = self.image_behind(machine, now, config).await?
        {
            return Ok(Some(behind));
        }
        if let Some(stale) = self.stale_component(machine, now).await? {
            return Ok(Some(stale));
        }
        // Before v1.14 the API server has no probe, and its pod is ready long before it serves, if it ever does.
        let has_new_server = now.restarted_pods(before).any(|pod| pod.component == talforge_api::Component::ApiServer);
        if before.is_reachable
            && has_new_server
            && let Some(url) = machine.api_server()
            && !self.cluster.kubernetes.is_ready_at(&url).await?
        {
            return Ok(Some(format!("waiting for kube-apiserver: {url} is not ready")));
        }
        Ok(None)
    }

    /// The first component for which Talos or the Node does not yet show the config's image.
    async fn image_behind(&self, machine: &Machine, now: &Programs, config: &Config) -> Result<Option<String>> {
        for component in Component::ALL {
            let wanted = now.wanted.iter().find(|wanted| Component::from(wanted.component) == component);
            if let (Some(wanted), Some(image)) = (wanted, component.image(config))
                && wanted.image != image.reference
            {
                return Ok(Some(format!("waiting for {component}: Talos has not asked for {}", image.reference)));
            }
        }
        if let Some(ReleaseImage { version, .. }) = Component::Kubelet.image(config)
            && self.has_kubernetes
            && let Some(node) = self.cluster.kubernetes.node(&nodename(machine).await?).await?
            && node.kubelet.parse::<KubernetesVersion>().ok().as_ref() != Some(&version)
        {
            return Ok(Some(format!("waiting for kubelet {version}")));
        }
        Ok(None)
    }

    /// The first control plane component that does not run what Talos asks for. Only a mirror pod shows which settings
    /// a pod has, and only Talos which container belongs to this boot, so the two have to agree.
    pub(super) async fn stale_component(&self, machine: &Machine, now: &Programs) -> Result<Option<String>> {
        if now.wanted.is_empty() || !self.has_kubernetes {
            return Ok(None);
        }
        let (kubernetes, name) = (&self.cluster.kubernetes, nodename(machine).await?);
        let (node, mirrors) = tokio::try_join!(kubernetes.node(&name), kubernetes.static_pods())?;
        // A kubelet that registers no Node makes no mirror pods.
        if node.is_none() {
            return Ok(None);
        }
        let is_stale = |wanted: &&WantedPod| {
            let mirror = mirror_of(wanted, &name, &mirrors);
            mirror.is_none_or(|mirror| now.container(wanted).is_some_and(|container| container != mirror.container))
        };
        let stale = now.wanted.iter().find(is_stale);
        Ok(stale.map(|wanted| {
            format!("waiting for {}: its pod is not ready with the new settings", wanted.component.name())
        }))
    }
}

pub(super) async fn nodename(machine: &Machine) -> talforge_api::Result<String> {
    Ok(machine.client().nodename().await?.unwrap_or_else(|| machine.hostname.clone()))
}
