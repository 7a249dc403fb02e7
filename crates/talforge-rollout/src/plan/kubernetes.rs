//! Planning Kubernetes upgrades: a minor at a time, component by component, within the skew policy.

use talforge_config::compatibility::Skew;
use talforge_config::{Component, Config, KubernetesVersion, ReleaseImage};

use super::apply::{Model, Planner};
use super::talos::runs;
use super::{Action, Pace, Payload, Plan, Step};
use crate::observe::{KubeView, Observation, State};

impl Planner<'_> {
    /// Takes every component that can go one release further. False if none can.
    pub(super) fn upgrade_kubernetes(&mut self) -> bool {
        let mut pulls = vec![Vec::new(); self.models.len()];
        let mut waves = Vec::new();
        for component in Component::ALL {
            // Decided before any of them moves, so that no API server gets ahead of its peers.
            let hops: Vec<_> = (0..)
                .zip(&self.models)
                .filter_map(|(index, model)| Some((index, self.next_image(model, component).ok()??)))
                .collect();
            let mut steps = Vec::new();
            for (index, image) in hops {
                let model: &mut Model = &mut self.models[index];
                match model.set_image(component, &image) {
                    Ok(step) => steps.push((model.node, step)),
                    Err(reason) => self.plan.refuse(&model.node.name, reason),
                }
                // kube-proxy is pulled by every node as its DaemonSet rolls.
                if component != Component::Proxy {
                    pulls[index].push((component, image.reference));
                }
            }
            self.manifests_due |= component != Component::Kubelet && !steps.is_empty();
            waves.push((component, steps));
        }
        if waves.iter().all(|(_, steps)| steps.is_empty()) {
            return false;
        }
        let pulls = self.models.iter().zip(pulls).filter(|(_, images)| !images.is_empty());
        let pulls = pulls.map(|(model, images)| Step::new(&model.node.name, Action::PullImages { images }));
        self.plan.add("Kubernetes images", Pace::Together, pulls.collect());
        for (component, steps) in waves {
            self.plan.roll(component.name(), steps, self.seen);
        }
        self.sync_manifests();
        true
    }

    /// Adds the sync if anything has made it due. It follows each minor, since kube-proxy must keep within the skew
    /// too.
    pub(super) fn sync_manifests(&mut self) {
        let Some(source) = self.models.iter().find(|model| model.node.is_control_plane()) else { return };
        // An upgrade by another tool leaves no mark on a Node, and shows only in kube-proxy's image.
        let already_synced = self.plan.steps().any(|step| matches!(step.action, Action::SyncManifests));
        let proxy_differs = !already_synced && self.has_other_proxy(&source.config);
        if std::mem::take(&mut self.manifests_due) || proxy_differs {
            let mut step = Step::new(&source.node.name, Action::SyncManifests);
            step.disrupts = self.has_other_proxy(&source.config);
            self.plan.add("Manifests", Pace::Together, vec![step]);
        }
    }

    fn has_other_proxy(&self, config: &Config) -> bool {
        let Ok(KubeView { proxy_image: Some(deployed), .. }) = &self.seen.kubernetes else { return false };
        let images = ReleaseImage::<KubernetesVersion>::parse(deployed).zip(Component::Proxy.image(config));
        Component::Proxy.is_enabled(config)
            && images.is_some_and(|(deployed, claimed)| deployed.version != claimed.version)
    }

    /// The next image on the way to the project's; `None` at the end of the way; or what stands in it.
    fn next_image(
        &self,
        model: &Model,
        component: Component,
    ) -> Result<Option<ReleaseImage<KubernetesVersion>>, String> {
        if !component.is_enabled(&model.target.config) {
            return Ok(None);
        }
        let wanted = component.image(&model.target.config);
        let (Some(wanted), Some(current)) = (wanted, model.versions.get(&component)) else { return Ok(None) };
        if wanted.version == *current {
            return Ok(None);
        }
        let blocked = |reason: &str| format!("{component} cannot go from {current} to {}: {reason}", wanted.version);
        let next = component.next_release(current, &wanted.version).map_err(blocked)?;
        if self.seen.kubernetes.is_err() {
            return Err(blocked("Kubernetes does not answer"));
        }
        if component != Component::Kubelet
            && let Some(absent) = self.absent_control_plane()
        {
            return Err(blocked(&format!("control planes are upgraded together, and {absent} is left out")));
        }
        if !runs(&model.talos, &next) {
            return Err(blocked(&format!("Talos {} does not support {next}", model.talos)));
        }
        if let Some(reason) = self.skew(&model.node.name, component, &next) {
            return Err(blocked(&reason));
        }
        // The image goes into the config that the node has by then, which need not be the project's.
        let image = wanted.at(&next);
        let upgraded = with_image(component, &model.config, &image)?;
        match model.target.rules.fatal_flag(&upgraded, &[&model.config, &model.target.config]) {
            Some(flag) => Err(blocked(&format!(
                "{}; first apply a config that suits both releases",
                self.targets.redactor.text(&flag)
            ))),
            None => Ok(Some(image)),
        }
    }

    /// Kubernetes cannot be upgraded now, through no fault of the project.
    pub(super) fn has_nodes_left_out(&self) -> bool {
        self.seen.kubernetes.is_err() || self.absent_control_plane().is_some()
    }

    /// One that has an API server which this plan cannot move. The others must not run away from it.
    fn absent_control_plane(&self) -> Option<&str> {
        let is_modelled = |name: &str| self.models.iter().any(|model| model.node.name == name);
        let mut existing = self.seen.control_planes().filter(|node| !matches!(node.state, State::Maintenance(_)));
        existing.find(|node| !is_modelled(&node.name)).map(|node| node.name.as_str())
    }

    /// Why a node's component may not run `version` beside the rest of the cluster.
    pub(super) fn skew(&self, node: &str, component: Component, version: &KubernetesVersion) -> Option<String> {
        let modelled = self.models.iter().flat_map(|model| {
            model.versions.iter().map(|(component, version)| (model.node.name.as_str(), *component, version))
        });
        let fixed = self.fixed.iter().map(|(name, component, version)| (name.as_str(), *component, version));
        let mut others = modelled.chain(fixed).filter(|(name, other, _)| (*name, *other) != (node, component));
        let (name, other, theirs) = others.find(|&(_, other, theirs)| match (component, other) {
            (Component::ApiServer, _) => matches!(other.skew_class().skew(theirs, version), Some(Skew::Behind { .. })),
            (_, Component::ApiServer) => match component.skew_class().skew(version, theirs) {
                Some(Skew::Newer) => true,
                // A lagging component may always catch up.
                Some(Skew::Behind { .. }) => !self.is_catching_up(node, component, version),
                None => false,
            },
            _ => false,
        })?;
        Some(format!("{version} is too far from {other} {theirs} on {name}"))
    }

    fn is_catching_up(&self, node: &str, component: Component, version: &KubernetesVersion) -> bool {
        let model = self.models.iter().find(|model| model.node.name == node);
        model.and_then(|model| model.versions.get(&component)).is_some_and(|current| current < version)
    }

    /// With nodes left out, Kubernetes waits for them and the rest goes ahead. Otherwise the project is at fault.
    pub(super) fn explain_kubernetes_left_behind(&mut self) {
        let partial = self.has_nodes_left_out();
        let mut reasons = Vec::new();
        for model in &self.models {
            let blocked =
                Component::of(model.node.role).iter().find_map(|&component| self.next_image(model, component).err());
            reasons.extend(blocked.map(|reason| (&model.node.name, reason)));
        }
        for (node, reason) in reasons {
            if partial { self.plan.skip(node, reason) } else { self.plan.refuse(node, reason) }
        }
    }
}

impl Plan {
    /// The last minor that it takes an API server to, if it changes the minor of any.
    pub(crate) fn new_kubernetes_minor(&self) -> Option<u32> {
        let minors = self.steps().filter_map(|step| match &step.action {
            Action::UpgradeComponent { component: Component::ApiServer, from, to, .. } => Some((from.minor, to.minor)),
            _ => None,
        });
        minors.filter(|(from, to)| from < to).map(|(_, to)| to).max()
    }

    /// Only notices: a server cannot tell whether the client that once asked is still there.
    pub(super) fn report_removed_apis(&mut self, seen: &Observation) {
        match (self.new_kubernetes_minor(), &seen.deprecated) {
            (Some(target), Some(Ok(apis))) => {
                for api in apis.iter().filter(|api| api.removed_in <= target) {
                    let (minor, name) = (api.removed_in, &api.name);
                    self.notice(
                        None,
                        format_args!("Kubernetes v1.{minor} removes {name}, which a client has requested"),
                    );
                }
            }
            (_, Some(Err(error))) => {
                self.notice(None, format_args!("it is not known whether clients use APIs that are removed: {error}"));
            }
            _ => {}
        }
    }
}

impl Model<'_> {
    fn set_image(&mut self, component: Component, image: &ReleaseImage<KubernetesVersion>) -> Result<Step, String> {
        let to = image.version.clone();
        let from = self.versions.insert(component, to.clone()).unwrap_or_else(|| to.clone());
        self.config = with_image(component, &self.config, image)?;
        // Sending a config saves it.
        self.unsaved = false;
        let config = Payload(self.config.clone());
        Ok(Step::new(&self.node.name, Action::UpgradeComponent { component, from, to, config }))
    }
}

pub(super) fn with_image(
    component: Component,
    config: &Config,
    image: &ReleaseImage<KubernetesVersion>,
) -> Result<Config, String> {
    component.with_image(config, image).map_err(|error| format!("cannot set the image of {component}: {error}"))
}
