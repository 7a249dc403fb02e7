//! Where a machine differs from the project. What cannot be seen on both sides is unknown, and never current.

use std::fmt::Display;

use serde::Serialize;
use talforge_config::{Component, Config, KubernetesVersion, ReleaseImage, Schematic, Version, diff};

use crate::Observation;
use crate::observe::{Observed, Running, State};
use crate::target::NodeTarget;

const CONFIG: &str = "config";
const SCHEMATIC: &str = "schematic";

/// How one machine compares with the project. With both lists empty it is current.
#[derive(Default, Serialize)]
pub struct Drift {
    /// What differs, whichever side is newer.
    pub behind: Vec<Behind>,
    /// The components that could not be compared.
    pub unknown: Vec<&'static str>,
}

/// One difference.
#[derive(PartialEq, Serialize)]
pub struct Behind {
    /// `talos`, `schematic`, a component of Kubernetes, `config`, `manifests` or an unfinished `step`.
    pub component: &'static str,
    /// The release or schematic that the machine runs.
    pub from: Option<String>,
    /// The project's.
    pub to: Option<String>,
}

impl Drift {
    fn compare<T: PartialEq + Display>(&mut self, component: &'static str, runs: Option<T>, wanted: Option<T>) {
        match runs.zip(wanted) {
            Some((runs, wanted)) if runs == wanted => {}
            Some((from, to)) => {
                self.behind.push(Behind { component, from: Some(from.to_string()), to: Some(to.to_string()) });
            }
            None => self.unknown.push(component),
        }
    }

    fn mark(&mut self, component: &'static str, differs: Option<bool>) {
        match differs {
            Some(false) => {}
            Some(true) => self.behind.push(Behind { component, from: None, to: None }),
            None => self.unknown.push(component),
        }
    }

    /// As the planner has it: an image that no factory made has the empty schematic, and a project that names none leaves
    /// a machine its own.
    fn schematic(&mut self, running: Option<&Running>, target: Option<&NodeTarget>) {
        let Some((running, target)) = running.zip(target) else { return self.unknown.push(SCHEMATIC) };
        let installer = target.installer.as_deref().and_then(ReleaseImage::<Version>::parse);
        let wanted = installer.as_ref().and_then(ReleaseImage::schematic).map(|id| id.to_string());
        if wanted.is_some() && !target.default_installer && !running.container {
            let runs = running.schematic.clone().unwrap_or_else(|| Schematic::default().id().to_string());
            self.compare(SCHEMATIC, Some(runs), wanted);
        }
    }
}

impl Observation {
    pub(super) fn drift(&self, node: &Observed) -> Drift {
        let mut drift = Drift::default();
        if matches!(node.state, State::Maintenance(_)) {
            drift.mark(CONFIG, Some(true));
            return drift;
        }
        let (running, goal) = (node.running(), self.goals.machines.get(&node.name));
        let target = goal.and_then(|goal| goal.target.as_ref());
        drift.compare("talos", running.map(|running| &running.release), goal.map(|goal| &goal.talos));
        drift.schematic(running, target);

        let config = running.and_then(|running| running.config.as_ref().ok());
        let mut expected = target.filter(|_| !self.goals.partial).map(|target| target.config.clone());
        for &component in Component::of(node.role) {
            let Some(target) = target else {
                drift.unknown.push(component.name());
                continue;
            };
            // One whose tag is no release is a matter of the config alone.
            let image = component.image(&target.config).filter(|_| component.is_enabled(&target.config));
            let Some(wanted) = image else { continue };
            let claimed = config.and_then(|config| component.image(config)).map(|image| image.version);
            let lagging = claimed.filter(|claimed| *claimed != wanted.version);
            let runs = self.version_of(component, node).or_else(|| lagging.clone());
            // An image that waits for its upgrade is marked as that, and not once more as a change of the config.
            if let Some(claimed) = lagging.filter(|_| runs.as_ref() != Some(&wanted.version)) {
                expected = expected.map(|config| component.with_image(&config, &wanted.at(&claimed)).unwrap_or(config));
            }
            drift.compare(component.name(), runs, Some(wanted.version));
        }
        let differs = |(config, expected): (&Config, Config)| !diff::is_same(config, &expected);
        let is_unsaved = running.is_some_and(|running| running.unsaved);
        drift.mark(CONFIG, if is_unsaved { Some(true) } else { config.zip(expected).map(differs) });
        drift.mark("manifests", Some(node.kube.as_ref().is_some_and(|kube| kube.manifests_due)));
        drift.mark("step", Some(node.note().is_some()));
        drift
    }

    /// What Kubernetes sees running.
    fn version_of(&self, component: Component, node: &Observed) -> Option<KubernetesVersion> {
        let (view, kube) = (self.kubernetes.as_ref().ok()?, node.kube.as_ref()?);
        let image = match component {
            Component::Kubelet => return kube.kubelet.parse().ok(),
            Component::Proxy => view.proxy_image.as_ref()?,
            _ => &view.pods.iter().find(|pod| pod.node == kube.name && pod.app == component.name())?.image,
        };
        ReleaseImage::parse(image).map(|image| image.version)
    }
}
