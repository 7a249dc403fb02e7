//! The control plane's containers, as the container runtime lists them.
//!
//! Talos asks the kubelet for the state of its static pods, and the kubelet asks the API server whether Talos may know.
//! So when the only API server breaks, Talos keeps showing what it last heard, which can be that all is well.

use super::{Client, Effect, Exit, PodState, StaticPodStatus};
use crate::error::printable;
use crate::proto::common::ContainerDriver;
use crate::proto::{machine, methods};
use crate::{Component, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Container {
    component: Component,
    /// `NAMESPACE/NAME`.
    pod: String,
    /// The start of its id.
    id: String,
    has_exited: bool,
}

impl Client {
    /// None if the runtime cannot be asked.
    pub(crate) async fn control_plane_containers(&self) -> Result<Vec<Container>> {
        match self.list_containers().await {
            Ok(all) => Ok(all.iter().filter_map(|one| Container::read(&one.id, &one.status)).collect()),
            // The list also fails when a container goes while it is being made.
            Err(Error::Refused { .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// Those of all pods, as `NAMESPACE/POD:CONTAINER:ID`, each with whether it runs.
    pub async fn containers(&self) -> Result<Vec<(String, bool)>> {
        let all = self.list_containers().await?;
        Ok(all.iter().map(|one| (printable(&one.id), one.status == "CONTAINER_RUNNING")).collect())
    }

    async fn list_containers(&self) -> Result<Vec<machine::ContainerInfo>> {
        let request =
            machine::ContainersRequest { namespace: "k8s.io".to_owned(), driver: ContainerDriver::Cri.into() };
        Ok(self.ask(methods::CONTAINERS, request, Effect::Reads).await?.containers)
    }
}

impl Container {
    /// Reads `NAMESPACE/POD:CONTAINER:ID`. Old releases leave the id out, and then nothing can be compared.
    pub fn read(path: &str, status: &str) -> Option<Self> {
        let path = printable(path);
        let [pod, name, id] = *path.split(':').collect::<Vec<_>>() else { return None };
        let component = Component::ALL.into_iter().find(|component| component.name() == name)?;
        let is_static = pod.strip_prefix("kube-system/")?.starts_with(name);
        let has_exited = status == "CONTAINER_EXITED";
        is_static.then(|| Self { component, pod: pod.to_owned(), id: id.to_owned(), has_exited })
    }
}

/// Corrects Talos's statuses by the runtime's list. A status that the list contradicts is stale, and counts as not
/// ready. All that is known of such a pod is which of its containers has exited.
pub(crate) fn reconcile(statuses: &mut Vec<StaticPodStatus>, containers: &[Container]) {
    for component in Component::ALL {
        let own: Vec<_> = containers.iter().filter(|container| container.component == component).collect();
        let status = statuses.iter().find(|status| status.state.component == component);
        let agrees = |container: &&Container| {
            status.is_some_and(|status| {
                let id = status.state.container.rsplit('/').next().unwrap_or_default();
                id.starts_with(&container.id) && status.running != container.has_exited
            })
        };
        let Some(first) = own.first() else { continue };
        if own.iter().any(agrees) {
            continue;
        }
        let exited = own.iter().find(|container| container.has_exited);
        let restarts = status.map_or(0, |status| status.state.restarts);
        statuses.retain(|status| status.state.component != component);
        statuses.push(StaticPodStatus {
            id: first.pod.clone(),
            state: PodState { component, ready: false, container: String::new(), restarts },
            image: String::new(),
            running: own.iter().any(|container| !container.has_exited),
            started: None,
            waiting: None,
            last_exit: exited.map(|container| Exit { container: container.id.clone(), ..Exit::default() }),
            is_stale: true,
        });
    }
}
