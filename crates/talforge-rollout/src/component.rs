//! Kubernetes's components, and where a config of either layout names their images.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use serde_json::json;
use talforge_api::WantedPod;
use talforge_config::compatibility::SkewClass;
use talforge_config::{Config, KubernetesVersion, Patch, Role, Source, Version, View};

use crate::kubernetes::StaticPod;

/// In the order of an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&'static str")]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
    Proxy,
    Kubelet,
}

impl Component {
    pub(crate) const ALL: [Self; 5] =
        [Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Proxy, Self::Kubelet];

    pub(crate) fn of(role: Role) -> &'static [Self] {
        if role == Role::ControlPlane { &Self::ALL } else { &[Self::Kubelet] }
    }

    /// Its name, its document's kind, and its section and key in the legacy document.
    fn facts(self) -> (&'static str, &'static str, [&'static str; 2]) {
        match self {
            Self::ApiServer => ("kube-apiserver", "KubeAPIServerConfig", ["cluster", "apiServer"]),
            Self::ControllerManager => {
                ("kube-controller-manager", "KubeControllerManagerConfig", ["cluster", "controllerManager"])
            }
            Self::Scheduler => ("kube-scheduler", "KubeSchedulerConfig", ["cluster", "scheduler"]),
            Self::Proxy => ("kube-proxy", "KubeProxyConfig", ["cluster", "proxy"]),
            Self::Kubelet => ("kubelet", "KubeletConfig", ["machine", "kubelet"]),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.facts().0
    }

    pub(crate) fn skew_class(self) -> SkewClass {
        match self {
            Self::ApiServer => SkewClass::ApiServer,
            Self::ControllerManager | Self::Scheduler => SkewClass::Controller,
            Self::Proxy | Self::Kubelet => SkewClass::Node,
        }
    }

    pub(crate) fn static_pod(self) -> Option<talforge_api::Component> {
        match self {
            Self::ApiServer => Some(talforge_api::Component::ApiServer),
            Self::ControllerManager => Some(talforge_api::Component::ControllerManager),
            Self::Scheduler => Some(talforge_api::Component::Scheduler),
            Self::Proxy | Self::Kubelet => None,
        }
    }

    fn settings(self, config: &Config) -> View<'_> {
        let (_, kind, [section, key]) = self.facts();
        config.of_kind(kind).next().map_or_else(|| config.legacy().get(section).get(key), |document| document.view())
    }

    pub(crate) fn image(self, config: &Config) -> Option<Image<KubernetesVersion>> {
        Image::parse(self.settings(config).get("image").str())
    }

    pub(crate) fn is_enabled(self, config: &Config) -> bool {
        let (settings, [_, key]) = (self.settings(config), self.facts().2);
        let switch = config.legacy().get("machine.controlPlane").get(key).get("disabled");
        let enabled = settings.get("enabled");
        !switch.bool() && !settings.get("disabled").bool() && (enabled.bool() || !enabled.is_set())
    }

    /// The config with another image for this component.
    pub(crate) fn with_image(self, config: &Config, image: &Image<KubernetesVersion>) -> Result<Config, String> {
        let (name, kind, [section, key]) = self.facts();
        let patch = match config.of_kind(kind).next() {
            Some(_) => json!({"apiVersion": "v1alpha1", "kind": kind, "image": image.reference}),
            None => json!({section: {key: {"image": image.reference}}}),
        };
        let failed = |reason: &dyn fmt::Display| format!("cannot set the image of {name}: {reason}");
        let patch = Patch::parse(&Source::new(name, patch.to_string()), config.release()).map_err(|e| failed(&e))?;
        let mut config = config.clone();
        config.apply(&patch).map_err(|error| failed(&error))?;
        Ok(config)
    }
}

impl From<Component> for &'static str {
    fn from(component: Component) -> Self {
        component.name()
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The mirror pod that shows a node to run what Talos asks of it, and to be ready.
pub(crate) fn mirror_of<'a>(wanted: &WantedPod, node: &str, pods: &'a [StaticPod]) -> Option<&'a StaticPod> {
    let pod = pods.iter().find(|pod| pod.node == node && pod.app == wanted.component.name())?;
    (pod.ready && pod.image == wanted.image && pod.versions == wanted.versions).then_some(pod)
}

/// An image whose tag is a release: of Talos, unless `V` says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Image<V = Version> {
    pub reference: String,
    pub version: V,
    repository: String,
    /// What follows the release in the tag, such as the kubelet's `-fat`.
    flavour: String,
}

impl<V: Clone + PartialEq + FromStr + fmt::Display> Image<V> {
    pub(crate) fn parse(reference: &str) -> Option<Self> {
        let (repository, tag) = reference.split('@').next()?.rsplit_once(':')?;
        let is_pre_release = |rest: &str| ["alpha", "beta", "rc"].iter().any(|word| rest.starts_with(word));
        let end = tag.match_indices('-').map(|(at, _)| at).find(|at| !is_pre_release(&tag[at + 1..]));
        let (release, flavour) = tag.split_at(end.unwrap_or(tag.len()));
        let (reference, repository) = (reference.to_owned(), repository.to_owned());
        Some(Self { reference, version: release.parse().ok()?, repository, flavour: flavour.to_owned() })
    }

    /// The same image at another release. A digest belongs to one release only.
    pub(crate) fn at(&self, version: &V) -> Self {
        if *version == self.version {
            return self.clone();
        }
        // A build of one's own has its suffix in the release that the node reports, too.
        let release = version.to_string();
        let reference = format!("{}:{}{}", self.repository, release.trim_end_matches(&self.flavour), self.flavour);
        Self { reference, version: version.clone(), ..self.clone() }
    }

    /// The schematic's id, if this is an Image Factory's installer.
    pub(crate) fn schematic(&self) -> Option<&str> {
        let last = self.repository.rsplit('/').next()?;
        (last.len() == 64 && last.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_release_keeps_the_registry_and_flavour_but_not_the_digest() {
        let image = Image::<KubernetesVersion>::parse("mirror.example:5000/kubelet:v1.35.4-fat@sha256:00ff").unwrap();
        assert_eq!(image.version, KubernetesVersion::new(1, 35, 4));
        assert_eq!(image.at(&image.version).reference, image.reference);
        assert_eq!(image.at(&KubernetesVersion::new(1, 34, 1)).reference, "mirror.example:5000/kubelet:v1.34.1-fat");
    }

    #[test]
    fn only_a_pre_release_belongs_to_the_version() {
        for (tag, version) in [("v1.35.4-custom.2", "v1.35.4"), ("v1.36.0-rc.1-slim", "v1.36.0-rc.1")] {
            assert_eq!(
                Image::<KubernetesVersion>::parse(&format!("kubelet:{tag}")).unwrap().version.to_string(),
                version
            );
        }
    }

    #[test]
    fn an_image_without_a_release_is_not_ours_to_upgrade() {
        for reference in ["", "kubelet:latest", "mirror.example:5000/kubelet", "kubelet@sha256:00ff"] {
            assert_eq!(Image::<KubernetesVersion>::parse(reference), None, "{reference}");
        }
    }
}
