//! The control plane's static pods: what Talos wants to run, and what it sees running.

use std::collections::BTreeMap;

use prost_types::Timestamp;
use serde_json::Value;
use talforge_config::Role;

use super::Client;
use crate::error::printable;
use crate::proto::specs;
use crate::{Component, Result, json};

/// A pod as Talos hands it to the kubelet. The kubelet replaces the pod when any of this changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedPod {
    /// Which pod it is.
    pub component: Component,
    /// As the config names it.
    pub image: String,
    /// Every `talos.dev/*-version` annotation.
    pub versions: BTreeMap<String, String>,
}

/// A pod as the kubelet last reported it to Talos, which asks every 15 seconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodState {
    /// Which pod it is.
    pub component: Component,
    /// A component without a probe is ready from its start, even if it is about to exit.
    pub ready: bool,
    /// The container's id as Kubernetes writes it. Empty until there is one.
    pub container: String,
    /// Of this pod. A new pod counts from 0.
    pub restarts: u32,
}

/// A pod's state, with what explains it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StaticPodStatus {
    /// `NAMESPACE/NAME`.
    pub id: String,
    pub state: PodState,
    pub image: String,
    pub running: bool,
    /// The Unix time at which the container that runs was started.
    pub started: Option<i64>,
    /// Kubernetes's reason and message, if the container waits to be started.
    pub waiting: Option<(String, String)>,
    pub last_exit: Option<Exit>,
    /// Talos has not heard what the pod does now, so this is only what the container runtime shows.
    pub is_stale: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Exit {
    pub code: i64,
    pub container: String,
    pub seconds_run: Option<i64>,
}

impl Client {
    /// None on a worker, and none while etcd is not healthy.
    pub async fn wanted_pods(&self) -> Result<Vec<WantedPod>> {
        let pods = self.list::<specs::StaticPod>().await?.into_iter();
        Ok(pods.filter_map(|pod| wanted(&pod.id, &json::from_struct(pod.spec.pod?))).collect())
    }

    /// Those of this boot. None on a worker, and none while the kubelet is not running.
    pub async fn pod_states(&self) -> Result<Vec<PodState>> {
        Ok(self.static_pod_statuses().await?.into_iter().map(|status| status.state).collect())
    }

    pub(crate) async fn static_pod_statuses(&self) -> Result<Vec<StaticPodStatus>> {
        let statuses = self.list::<specs::StaticPodStatus>().await?.into_iter();
        Ok(statuses
            .filter_map(|pod| StaticPodStatus::read(&pod.id, &json::from_struct(pod.spec.pod_status?)))
            .collect())
    }

    /// The components that its config switches on. None on a worker.
    pub(crate) async fn enabled_components(&self) -> Result<Vec<Component>> {
        let enabled = Component::ALL.map(|component| self.if_enabled(component));
        Ok(futures::future::try_join_all(enabled).await?.into_iter().flatten().collect())
    }

    async fn if_enabled(&self, component: Component) -> Result<Option<Component>> {
        match self.component_config(component).await {
            // From v1.12 only an admin may read the API server's settings. Every control plane has one.
            Err(error) if error.is_denied() => Ok((self.role().await? != Some(Role::Worker)).then_some(component)),
            config => Ok(config?.and(Some(component))),
        }
    }
}

fn wanted(id: &str, pod: &Value) -> Option<WantedPod> {
    let component = Component::ALL.into_iter().find(|component| component.name() == id)?;
    let mut versions = BTreeMap::new();
    for (key, value) in pod["metadata"]["annotations"].as_object().into_iter().flatten() {
        if key.starts_with("talos.dev/") && key.ends_with("-version") {
            versions.insert(key.clone(), text(value));
        }
    }
    Some(WantedPod { component, image: text(&pod["spec"]["containers"][0]["image"]), versions })
}

impl StaticPodStatus {
    /// Reads Kubernetes's `PodStatus`. Gives nothing for a pod that is not one of the control plane's.
    pub fn read(id: &str, status: &Value) -> Option<Self> {
        let name = id.strip_prefix("kube-system/")?;
        let component = Component::ALL.into_iter().find(|component| name.starts_with(component.name()))?;
        // The name of a user's pod may begin like a component's.
        let container = match status["containerStatuses"].as_array() {
            Some(containers) => containers.iter().find(|container| container["name"] == component.name())?,
            None => &Value::Null,
        };
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        let restarts = container["restartCount"].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
        let (now, before) = (&container["state"], &container["lastState"]);
        Some(Self {
            id: id.to_owned(),
            state: PodState { component, ready, container: text(&container["containerID"]), restarts },
            image: text(&container["image"]),
            running: now.get("running").is_some(),
            started: second(&now["running"], "startedAt"),
            waiting: now.get("waiting").map(|waiting| (text(&waiting["reason"]), text(&waiting["message"]))),
            last_exit: now.get("terminated").or(before.get("terminated")).map(Exit::read),
            is_stale: false,
        })
    }
}

impl Exit {
    fn read(terminated: &Value) -> Self {
        // A container that could not be started has the start time 0.
        let started = second(terminated, "startedAt").filter(|second| *second > 0);
        Self {
            code: terminated["exitCode"].as_i64().unwrap_or(0),
            container: text(&terminated["containerID"]),
            seconds_run: second(terminated, "finishedAt").zip(started).map(|(finished, started)| finished - started),
        }
    }
}

fn second(state: &Value, key: &str) -> Option<i64> {
    Some(state[key].as_str()?.parse::<Timestamp>().ok()?.seconds)
}

fn text(value: &Value) -> String {
    printable(value.as_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wanted_pod_has_all_of_talos_versions_and_no_other_annotation() {
        let annotations = json!({
            "kubernetes.io/config.source": "http",
            "talos.dev/config-file-version": "11121",
            "talos.dev/config-version": "1",
            "talos.dev/secrets-version": "1",
        });
        let pod = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [{"image": "api:v1"}]}});
        let api_server = wanted("kube-apiserver", &pod).unwrap();
        assert_eq!(api_server.image, "api:v1");
        assert_eq!(Vec::from_iter(api_server.versions.values()), ["11121", "1", "1"]);
        assert_eq!(wanted("kube-system-kube-vip", &pod), None);
    }

    #[test]
    fn a_users_pod_is_no_component_and_a_pending_one_is_not_ready() {
        let ready = |name: &str| json!({"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": name}]});
        let is_ready = |id, status| StaticPodStatus::read(id, &status).map(|pod| pod.state.ready);
        assert_eq!(is_ready("kube-system/kube-scheduler-cp-1", ready("kube-scheduler")), Some(true));
        assert_eq!(is_ready("kube-system/kube-scheduler-cp-1", json!({"phase": "Pending"})), Some(false));
        assert_eq!(is_ready("kube-system/kube-scheduler-extender-cp-1", ready("extender")), None);
        assert_eq!(is_ready("default/kube-scheduler-cp-1", ready("kube-scheduler")), None);
    }
}
