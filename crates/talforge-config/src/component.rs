//! Kubernetes's components, and where a config of either layout has their settings.

use std::fmt;

use serde::Serialize;

use crate::compatibility::{self, SkewClass};
use crate::yaml::{Node, edit};
use crate::{Config, Diagnostics, KubernetesVersion, Patch, Place, ReleaseImage, Role, View};

/// A part of Kubernetes whose image a config names. They sort in the order in which they are upgraded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&'static str")]
pub enum Component {
    /// A static pod on each control plane. No other component may be newer.
    ApiServer,
    /// A static pod on each control plane.
    ControllerManager,
    /// A static pod on each control plane.
    Scheduler,
    /// A DaemonSet among the bootstrap manifests, which the control planes' configs describe.
    Proxy,
    /// A service of Talos on every node.
    Kubelet,
}

impl Component {
    /// In the order of an upgrade.
    pub const ALL: [Self; 5] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Proxy, Self::Kubelet];

    /// Those that a config of this role decides.
    pub fn of(role: Role) -> &'static [Self] {
        if role == Role::ControlPlane { &Self::ALL } else { &[Self::Kubelet] }
    }

    /// The program's name, which is also a pod's label `k8s-app`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Proxy => "kube-proxy",
            Self::Kubelet => "kubelet",
        }
    }

    /// How far Kubernetes lets it be from an API server.
    pub fn skew_class(self) -> SkewClass {
        match self {
            Self::ApiServer => SkewClass::ApiServer,
            Self::ControllerManager | Self::Scheduler => SkewClass::Controller,
            Self::Proxy | Self::Kubelet => SkewClass::Node,
        }
    }

    /// The next release on its way from one to another, or why there is no way.
    ///
    /// A minor on the way is taken at a patch that Talos has shipped with.
    pub fn next_release(
        self,
        current: &KubernetesVersion,
        wanted: &KubernetesVersion,
    ) -> Result<KubernetesVersion, &'static str> {
        if self != Self::Kubelet && wanted.minor < current.minor {
            Err("Kubernetes has no way back to an older minor")
        } else if wanted.minor.saturating_sub(current.minor) <= 1 {
            Ok(wanted.clone())
        } else {
            Ok(compatibility::known_kubernetes(current.minor + 1))
        }
    }

    /// Where a config names its image.
    pub const fn image_place(self) -> Place {
        match self {
            Self::ApiServer => Place::new("cluster.apiServer.image", "KubeAPIServerConfig", "image"),
            Self::ControllerManager => {
                Place::new("cluster.controllerManager.image", "KubeControllerManagerConfig", "image")
            }
            Self::Scheduler => Place::new("cluster.scheduler.image", "KubeSchedulerConfig", "image"),
            Self::Proxy => Place::new("cluster.proxy.image", "KubeProxyConfig", "image"),
            Self::Kubelet => Place::new("machine.kubelet.image", "KubeletConfig", "image"),
        }
    }

    /// Its `extraArgs`, which may be unset.
    pub(crate) fn arguments(self, config: &Config) -> View<'_> {
        let place = match self {
            Self::ApiServer => Place::new("cluster.apiServer.extraArgs", "KubeAPIServerConfig", "extraArgs"),
            Self::ControllerManager => {
                Place::new("cluster.controllerManager.extraArgs", "KubeControllerManagerConfig", "extraArgs")
            }
            Self::Scheduler => Place::new("cluster.scheduler.extraArgs", "KubeSchedulerConfig", "extraArgs"),
            Self::Proxy => Place::new("cluster.proxy.extraArgs", "KubeProxyConfig", "extraArgs"),
            Self::Kubelet => Place::new("machine.kubelet.extraArgs", "KubeletConfig", "extraArgs"),
        };
        place.read(config)
    }

    /// Its `extraVolumes`, which only the legacy document has. None unless it is a static pod.
    pub(crate) fn volumes(self, config: &Config) -> Option<View<'_>> {
        let path = match self {
            Self::ApiServer => "cluster.apiServer.extraVolumes",
            Self::ControllerManager => "cluster.controllerManager.extraVolumes",
            Self::Scheduler => "cluster.scheduler.extraVolumes",
            Self::Proxy | Self::Kubelet => return None,
        };
        Some(config.legacy().get(path))
    }

    /// `None` if the config names no image for it, or one whose tag is no release.
    pub fn image(self, config: &Config) -> Option<ReleaseImage<KubernetesVersion>> {
        ReleaseImage::parse(self.image_place().read(config).str())
    }

    /// False if the config switches it off: with `disabled` in the legacy layout, or `enabled` in its document.
    pub fn is_enabled(self, config: &Config) -> bool {
        let (disabled, kind) = match self {
            Self::ControllerManager => {
                ("machine.controlPlane.controllerManager.disabled", "KubeControllerManagerConfig")
            }
            Self::Scheduler => ("machine.controlPlane.scheduler.disabled", "KubeSchedulerConfig"),
            Self::Proxy => ("cluster.proxy.disabled", "KubeProxyConfig"),
            Self::ApiServer | Self::Kubelet => return true,
        };
        let enabled = config.view(kind, "").get("enabled");
        !config.legacy().get(disabled).bool() && (enabled.bool() || !enabled.is_set())
    }

    /// The config with another image for this component, in the layout that the config uses for it.
    pub fn with_image(self, config: &Config, image: &ReleaseImage<KubernetesVersion>) -> Result<Config, Diagnostics> {
        let (place, image) = (self.image_place(), Node::string(&image.reference));
        let patch = match place.moved.filter(|(kind, _)| config.find(kind, "").is_some()) {
            Some((kind, field)) => edit::document(kind, [(field, image)]),
            None => edit::nested(place.legacy, image),
        };
        let mut config = config.clone();
        config.apply(&Patch::from_nodes(vec![patch], config.release())?)?;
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
