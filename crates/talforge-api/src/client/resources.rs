//! Reading COSI resources, and those that describe Kubernetes on a machine.

use super::call::Call;
use super::{Client, Effect};
use crate::error::printable;
use crate::proto::specs::{self, Spec};
use crate::proto::{cosi, methods};
use crate::{Code, Error, Result, json};

/// A piece of Talos's state. It has no `Debug`, since some specs hold secrets.
#[derive(Clone)]
pub struct Resource<S> {
    /// Its name among those of its type.
    pub id: String,
    /// A count of its changes in this boot, as text.
    pub version: String,
    /// By the machine's clock as it was then.
    pub created: Option<prost_types::Timestamp>,
    /// Its content.
    pub spec: S,
}

/// One of a control plane's bootstrap manifests. It has no `Debug`, since some hold secrets.
#[derive(Clone)]
pub struct Manifest {
    /// Where Talos has it from.
    pub source: ManifestSource,
    /// In the order of its text.
    pub objects: Vec<serde_json::Value>,
}

/// Where a bootstrap manifest comes from.
#[derive(Clone, PartialEq, Eq)]
pub enum ManifestSource {
    /// By its id, such as `10-kube-proxy`. One that has left the config counts as this until Talos has dropped it.
    BuiltIn(String),
    /// By its name in the config.
    Inline(String),
    /// The URL may hold a secret.
    Url(String),
}

/// A part of the Kubernetes control plane that Talos runs as a static pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Component {
    /// `kube-apiserver`.
    ApiServer,
    /// `kube-controller-manager`.
    ControllerManager,
    /// `kube-scheduler`.
    Scheduler,
}

impl Component {
    /// In the order in which they are upgraded.
    pub const ALL: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// Also its pod's label `k8s-app`.
    pub fn name(self) -> &'static str {
        talforge_config::Component::from(self).name()
    }
}

impl From<Component> for talforge_config::Component {
    fn from(pod: Component) -> Self {
        match pod {
            Component::ApiServer => Self::ApiServer,
            Component::ControllerManager => Self::ControllerManager,
            Component::Scheduler => Self::Scheduler,
        }
    }
}

/// The settings that Talos has worked out for a static pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ComponentConfig {
    /// As the config names it.
    pub image: String,
    /// The pod's annotation `talos.dev/config-version` equals this once the pod has caught up.
    pub version: String,
}

/// What changes when Talos restarts the kubelet with new settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeletState {
    /// Of its settings, not of Kubernetes. It counts from 1 in each boot.
    pub version: String,
    /// Differs for each start of its process.
    pub started: Option<String>,
}

impl Client {
    /// Gives nothing if the resource is absent, or if the machine's release has no such type.
    pub async fn get<S: Spec>(&self, id: &str) -> Result<Option<Resource<S>>> {
        let request = cosi::GetRequest { namespace: S::NAMESPACE.into(), r#type: S::TYPE.into(), id: id.into() };
        let call = Call { path: methods::RESOURCE_GET.0, effect: Effect::Reads, about: S::TYPE };
        match self.collect::<cosi::GetResponse>(call, &request, &|| ()).await {
            Err(error) if is_absent(&error) => Ok(None),
            replies => self.decode(replies?.pop().and_then(|reply| reply.resource)).map(Some),
        }
    }

    /// Gives none if the machine's release has no such type.
    pub async fn list<S: Spec>(&self) -> Result<Vec<Resource<S>>> {
        let request = cosi::ListRequest { namespace: S::NAMESPACE.into(), r#type: S::TYPE.into() };
        let call = Call { path: methods::RESOURCE_LIST.0, effect: Effect::Reads, about: S::TYPE };
        match self.collect::<cosi::ListResponse>(call, &request, &|| ()).await {
            Err(error) if is_absent(&error) => Ok(Vec::new()),
            replies => replies?.into_iter().map(|reply| self.decode(reply.resource)).collect(),
        }
    }

    fn decode<S: Spec>(&self, resource: Option<cosi::Resource>) -> Result<Resource<S>> {
        let Some(cosi::Resource { metadata: Some(metadata), spec: Some(spec) }) = resource else {
            return Err(self.malformed(format_args!("a resource of {} is incomplete", S::TYPE)));
        };
        let spec = S::decode(spec.proto_spec.as_slice()).map_err(|error| self.malformed(error))?;
        Ok(Resource { id: printable(&metadata.id), version: metadata.version, created: metadata.created, spec })
    }

    /// The name of the machine's Kubernetes Node.
    pub async fn nodename(&self) -> Result<Option<String>> {
        Ok(self.get::<specs::Nodename>("nodename").await?.map(|name| printable(&name.spec.nodename)))
    }

    /// What the machine last saw of its Node. Nothing until that is registered.
    pub async fn node_status(&self) -> Result<Option<specs::NodeStatus>> {
        Ok(self.list::<specs::NodeStatus>().await?.pop().map(|status| status.spec))
    }

    /// From v1.14 an install shows here, and not in the machine's stage.
    pub async fn install_status(&self) -> Result<Option<specs::UnattendedInstallStatus>> {
        Ok(self.get("unattended-install").await?.map(|status| status.spec))
    }

    /// The one that Talos starts it from. Nothing until Talos has made the kubelet's settings.
    pub async fn kubelet_image(&self) -> Result<Option<String>> {
        Ok(self.kubelet_spec().await?.map(|kubelet| kubelet.spec.image))
    }

    /// From v1.12 only an admin may read it. Other roles cannot change it either, so they have no restart to follow.
    async fn kubelet_spec(&self) -> Result<Option<Resource<specs::KubeletSpec>>> {
        match self.get("kubelet").await {
            Err(error) if error.is_denied() => Ok(None),
            spec => spec,
        }
    }

    /// Nothing until Talos has worked out the kubelet's settings.
    pub async fn kubelet(&self) -> Result<Option<KubeletState>> {
        let Some(spec) = self.kubelet_spec().await? else { return Ok(None) };
        let started = self.service("kubelet").await?.and_then(|service| service.started);
        Ok(Some(KubeletState { version: spec.version, started }))
    }

    /// Gives nothing on a worker, and for a component that is switched off.
    pub async fn component_config(&self, component: Component) -> Result<Option<ComponentConfig>> {
        match component {
            Component::ApiServer => self.pod_config(component, |spec: specs::ApiServerConfig| Some(spec.image)).await,
            Component::ControllerManager => {
                self.pod_config(component, |spec: specs::ControllerManagerConfig| spec.enabled.then_some(spec.image))
                    .await
            }
            Component::Scheduler => {
                self.pod_config(component, |spec: specs::SchedulerConfig| spec.enabled.then_some(spec.image)).await
            }
        }
    }

    async fn pod_config<S: Spec>(
        &self,
        component: Component,
        image: fn(S) -> Option<String>,
    ) -> Result<Option<ComponentConfig>> {
        // From v1.14 the pod is made from a second resource, whose id has the prefix `final-`.
        let configs = self.list::<S>().await?.into_iter().filter(|config| config.id.ends_with(component.name()));
        let config = configs.max_by_key(|config| config.id.starts_with("final-"));
        Ok(config.and_then(|config| Some(ComponentConfig { image: image(config.spec)?, version: config.version })))
    }

    /// The objects of a control plane's bootstrap manifests, in the order in which to apply them. Some hold secrets.
    pub async fn manifests(&self) -> Result<Vec<serde_json::Value>> {
        Ok(self.manifests_by_source().await?.into_iter().flat_map(|manifest| manifest.objects).collect())
    }

    /// The same, manifest by manifest.
    pub async fn manifests_by_source(&self) -> Result<Vec<Manifest>> {
        let config = self.get::<specs::ExtraManifestsConfig>("extra-manifests").await?;
        let extras = config.map(|config| config.spec.extra_manifests).unwrap_or_default();
        let mut manifests = self.list::<specs::Manifest>().await?;
        manifests.sort_by(|a, b| a.id.cmp(&b.id));
        let read = |manifest: Resource<specs::Manifest>| {
            let source = match extras.iter().find(|extra| extra_id(extra) == manifest.id) {
                Some(extra) if extra.url.is_empty() => ManifestSource::Inline(extra.name.clone()),
                Some(extra) => ManifestSource::Url(extra.url.clone()),
                None => ManifestSource::BuiltIn(manifest.id),
            };
            let objects = manifest.spec.items.into_iter().filter_map(|item| item.object);
            Manifest { source, objects: objects.map(json::from_struct).collect() }
        };
        Ok(manifests.into_iter().map(read).collect())
    }

    /// The URLs of the manifests that Talos has not fetched yet, without the parts that may hold a secret.
    pub async fn awaited_manifests(&self) -> Result<Vec<String>> {
        let config = self.get::<specs::ExtraManifestsConfig>("extra-manifests").await?;
        let mut wanted = config.map(|config| config.spec.extra_manifests).unwrap_or_default();
        wanted.retain(|manifest| !manifest.url.is_empty());
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let fetched = self.list::<specs::Manifest>().await?;
        wanted.retain(|manifest| fetched.iter().all(|fetched| fetched.id != extra_id(manifest)));
        Ok(wanted.iter().map(|manifest| without_credentials(&manifest.url)).collect())
    }
}

fn extra_id(manifest: &specs::ExtraManifest) -> String {
    printable(&format!("{}-{}", manifest.priority, manifest.name))
}

fn without_credentials(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let Some((scheme, rest)) = url.split_once("://") else { return printable(url) };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    printable(&format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default()))
}

/// Talos answers `PermissionDenied` for a type that it does not know.
fn is_absent(error: &Error) -> bool {
    match error {
        Error::Refused { code: Code::PermissionDenied, message, .. } => message.ends_with("is not supported"),
        error => error.code() == Some(Code::NotFound),
    }
}

#[cfg(test)]
mod tests {
    use super::without_credentials;

    #[test]
    fn a_url_loses_its_password_and_its_query() {
        assert_eq!(without_credentials("https://me:pw@host:8443/a@v1/b.yaml?token=x"), "https://host:8443/a@v1/b.yaml");
    }
}
