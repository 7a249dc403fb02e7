//! Moving the pods off a node through the eviction API, which is what honours disruption budgets.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::Value;
use talforge_api::Poll;
use tokio::time::{Instant, sleep};

use super::nodes::annotation;
use super::{KubeError, KubeNode, Kubernetes, Result, items, text};
use crate::Timing;
use crate::kubernetes::request::Request;

/// A minute by default, which is twice what Kubernetes gives a pod to stop.
const QUICK_POLLS: u32 = 30;

impl Kubernetes {
    /// Evicts the pods of a cordoned node and waits until they are gone. Unlike Talos's own drain, it never gives up
    /// on a budget: it fails, naming the pod.
    pub(crate) async fn drain(&self, node: &KubeNode, timing: &Timing, report: &(dyn Fn(String) + Sync)) -> Result<()> {
        // The end of each drain is on a rollout's critical path, so it looks often while pods have their usual time to
        // stop. A drain that outlasts that waits for something slow, and spares the API server.
        let mut poll = Poll::new(timing.drain, timing.poll / 4);
        let slow_from = Instant::now() + timing.poll * QUICK_POLLS;
        let mut leaving = None;
        loop {
            let obstacle = match self.evict_all(node, &mut leaving, &mut poll).await {
                Ok(()) => return Ok(()),
                Err(error) if error.is_transient() || matches!(error, KubeError::DrainBlocked { .. }) => error,
                Err(error) => return Err(error),
            };
            report(obstacle.to_string());
            if Instant::now() > slow_from {
                sleep(timing.poll).await;
            }
            if !poll.pause().await {
                return Err(obstacle);
            }
        }
    }

    /// One round of evictions. Only the pods of the first round count: one that tolerates the cordon may come back.
    async fn evict_all(&self, node: &KubeNode, leaving: &mut Option<HashSet<String>>, poll: &mut Poll) -> Result<()> {
        let on_node = format!("spec.nodeName={}", node.name);
        let mut pods = self.list(Request::read("/api/v1/pods").with("fieldSelector", &on_node)).await?;
        pods.retain(has_to_leave);
        let leaving = leaving.get_or_insert_with(|| pods.iter().map(identity).collect());
        pods.retain(|pod| leaving.contains(&identity(pod)));

        let answers = join_all(pods.iter().map(|pod| self.evict(pod))).await;
        for (pod, answer) in pods.iter().zip(answers) {
            match answer {
                // 429 is an exhausted budget, and 500 a pod under two budgets.
                Err(KubeError::Refused { code: 429 | 500, message }) => return Err(blocked(pod, message)),
                // Nothing can be created in such a namespace, not even an eviction. Its controller deletes the pod.
                Err(KubeError::Refused { code: 403, message }) if message.contains("is being terminated") => {
                    return Err(blocked(pod, "its namespace is being deleted".to_owned()));
                }
                Err(error) => return Err(error),
                // Many pods stop at once.
                Ok(true) => poll.hurry(),
                Ok(false) => {}
            }
        }
        // A kubelet that is down confirms nothing, and may need this very reboot.
        match pods.first() {
            Some(pod) if node.ready => Err(blocked(pod, "it is still terminating".to_owned())),
            _ => Ok(()),
        }
    }

    /// Whether this call has evicted it.
    async fn evict(&self, pod: &Value) -> Result<bool> {
        if pod.pointer("/metadata/deletionTimestamp").is_some() {
            return Ok(false);
        }
        let pods = format!("/api/v1/namespaces/{}/pods", text(pod, "/metadata/namespace"));
        Ok(self.send_if_present(Request::evict(&pods, text(pod, "/metadata/name"))).await?.is_some())
    }
}

/// Static pods and a DaemonSet's pods belong to their node, and finished pods disturb nobody.
fn has_to_leave(pod: &Value) -> bool {
    annotation(pod, "kubernetes.io/config.mirror").is_none()
        && !items(pod, "/metadata/ownerReferences").iter().any(|owner| text(owner, "/kind") == "DaemonSet")
        && !matches!(text(pod, "/status/phase"), "Succeeded" | "Failed")
}

fn name(pod: &Value) -> String {
    format!("{}/{}", text(pod, "/metadata/namespace"), text(pod, "/metadata/name"))
}

fn identity(pod: &Value) -> String {
    format!("{} {}", name(pod), text(pod, "/metadata/uid"))
}

fn blocked(pod: &Value, reason: String) -> KubeError {
    KubeError::DrainBlocked { pod: name(pod), reason }
}
