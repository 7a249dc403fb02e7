//! Seeing a change come into force.
//!
//! For a while after a change, every sign of health is that of the old pods: see [`Programs`]. A step is done only when
//! each component that it restarts has been replaced, and has stayed well. Otherwise a setting that crashes the API
//! server would reach every control plane before it showed on the first.

use std::fmt;

use talforge_api::{Awaited, Programs, Readiness, WantedPod, Watch};
use talforge_config::{Component, Config, KubernetesVersion, ReleaseImage};
use tokio::time::{Instant, sleep_until};

use super::run::{Look, Result, Run};
use crate::cluster::Machine;
use crate::kubernetes::mirror_of;

/// A machine as it was before a change. The default is one that has just booted.
#[derive(Default)]
pub(super) struct Baseline {
    pub programs: Programs,
    /// Its own API server answers from here, which a firewall may well prevent.
    is_reachable: bool,
}

impl Baseline {
    /// What still holds of it after a reboot.
    pub(super) fn rebooted(&self) -> Self {
        Self { is_reachable: self.is_reachable, ..Self::default() }
    }
}

/// Spares a worker the questions about static pods.
pub(super) async fn programs_of(machine: &Machine) -> talforge_api::Result<Programs> {
    if machine.is_control_plane() {
        return Programs::read(machine.client()).await;
    }
    Ok(Programs { kubelet: machine.client().kubelet().await?, ..Programs::default() })
}

/// The first program that has to restart and is still the one that ran before.
fn survivor(now: &Programs, before: &Programs) -> Option<&'static str> {
    if now.has_old_kubelet(before) {
        return Some("kubelet");
    }
    // If Talos sees no pod at all, the mirror pods are left to tell.
    if now.pods.is_empty() {
        return None;
    }
    now.restarting_pods(before).find(|wanted| now.has_old_pod(wanted, before)).map(|wanted| wanted.component.name())
}

fn waiting_for(program: impl fmt::Display, why: impl fmt::Display) -> Awaited {
    Awaited::new(format!("waiting for {program}"), why)
}

impl Run<'_> {
    pub(super) async fn baseline(&self, machine: &Machine) -> Result<Baseline> {
        let programs = self.retry(machine, async || programs_of(machine).await).await?;
        let is_reachable = match machine.api_server() {
            Some(url) if self.situation.has_kubernetes => self.cluster.kubernetes.is_ready_at(&url).await.is_ok(),
            _ => false,
        };
        Ok(Baseline { programs, is_reachable })
    }

    /// Waits until the machine is as well as `until` says, with everything that has changed since `before` in force.
    pub(super) async fn see_in_force(
        &self,
        machine: &Machine,
        before: &Baseline,
        config: Option<&Config>,
        until: Readiness,
    ) -> Result<()> {
        let timing = &self.cluster.timing;
        // Without Kubernetes, a crash shows only when Talos next reads the pods' state.
        let hold = if self.situation.has_kubernetes { timing.hold() } else { timing.hold() * 2 };
        let mut watch = Watch::new(until, timing.grace());
        let mut well_since: Option<(Instant, Programs)> = None;
        self.watch(machine, async || {
            let earlier = well_since.take();
            // The last look is made when the time is up, and not a whole pause later.
            if let Some((since, _)) = &earlier
                && since.elapsed() + timing.poll >= hold
            {
                sleep_until(*since + hold).await;
            }
            // Read before the health, which could otherwise be that of a program that has gone since.
            let (read_at, now) = (Instant::now(), programs_of(machine).await?);
            let lack = self.lack(machine, &mut watch).await?;
            if until == Readiness::Configured {
                return Ok(Look::unless(lack));
            }
            let obstacle = match (lack, survivor(&now, &before.programs)) {
                (Some(lack), _) => Some(lack),
                (None, Some(name)) => Some(waiting_for(name, "it has not started with the new settings")),
                (None, None) => self.not_in_force(machine, before, &now, config).await?,
            };
            if obstacle.is_some() || now.restarting_pods(&before.programs).next().is_none() {
                return Ok(Look::unless(obstacle));
            }
            // The clock starts again at any restart, and at any look that found it unwell, which `take` above has seen
            // to.
            let since = earlier.filter(|(_, then)| then.pods == now.pods).map_or(read_at, |(since, _)| since);
            well_since = Some((since, now));
            Ok(Look::unless(
                (read_at < since + hold).then(|| Awaited::plain("seeing that its control plane stays well")),
            ))
        })
        .await
    }

    async fn not_in_force(
        &self,
        machine: &Machine,
        before: &Baseline,
        now: &Programs,
        config: Option<&Config>,
    ) -> Result<Option<Awaited>> {
        if let Some(config) = config
            && let Some(behind) = self.image_behind(machine, now, config).await?
        {
            return Ok(Some(behind));
        }
        if let Some(stale) = self.stale_component(machine, now).await? {
            return Ok(Some(stale));
        }
        // Before v1.14 the API server has no probe, and its pod is ready long before it serves, if it ever does.
        let has_new_server =
            now.restarting_pods(&before.programs).any(|pod| pod.component == talforge_api::Component::ApiServer);
        if before.is_reachable
            && has_new_server
            && let Some(url) = machine.api_server()
            && !self.cluster.kubernetes.is_ready_at(&url).await?
        {
            return Ok(Some(waiting_for(Component::ApiServer, format!("{url} is not ready"))));
        }
        Ok(None)
    }

    /// The first component for which Talos or the Node does not yet show the config's image.
    async fn image_behind(&self, machine: &Machine, now: &Programs, config: &Config) -> Result<Option<Awaited>> {
        for component in Component::ALL {
            let wanted = now.wanted.iter().find(|wanted| Component::from(wanted.component) == component);
            if let (Some(wanted), Some(image)) = (wanted, component.image(config))
                && wanted.image != image.reference
            {
                return Ok(Some(waiting_for(component, format!("Talos has not asked for {}", image.reference))));
            }
        }
        if let Some(ReleaseImage { version, .. }) = Component::Kubelet.image(config)
            && self.situation.has_kubernetes
            && let Some(node) = self.cluster.kubernetes.node(&nodename(machine).await?).await?
            && node.kubelet.parse::<KubernetesVersion>().ok().as_ref() != Some(&version)
        {
            return Ok(Some(Awaited::plain(format!("waiting for kubelet {version}"))));
        }
        Ok(None)
    }

    /// The first control plane component that does not run what Talos asks for. Only a mirror pod shows which settings
    /// a pod has, and only Talos which container belongs to this boot, so the two have to agree.
    pub(super) async fn stale_component(&self, machine: &Machine, now: &Programs) -> Result<Option<Awaited>> {
        if now.wanted.is_empty() || !self.situation.has_kubernetes {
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
            mirror.is_none_or(|mirror| now.pod(wanted).is_some_and(|pod| pod.container != mirror.container))
        };
        let stale = now.wanted.iter().find(is_stale);
        Ok(stale.map(|wanted| waiting_for(wanted.component.name(), "its pod is not ready with the new settings")))
    }
}

pub(super) async fn nodename(machine: &Machine) -> talforge_api::Result<String> {
    Ok(machine.client().nodename().await?.unwrap_or_else(|| machine.hostname.clone()))
}
