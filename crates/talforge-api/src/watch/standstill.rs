//! Causes that show only in logs, of a machine on which nothing crashes and nothing moves.
//!
//! Each also shows for a while in a sound bring-up, so each counts only while it is what the machine waits for.

use std::time::SystemTime;

use talforge_config::Code;

use super::controllers::{self, Failure, HoldsUp};
use super::sight::Sight;
use super::trouble::Trouble;
use crate::error::mentions;
use crate::log::{TalosLog, failing_registration};
use crate::{Client, Component, LogSource, Result, Stage};

/// What a kubelet or a new member of etcd says of a server that it does not get through to, or that turns it away. A
/// member that only waits for its turn says none of these.
#[rustfmt::skip]
const CUT_OFF: [&str; 11] = [
    "EOF", "Unauthorized", "connection refused", "connection reset", "deadline exceeded", "i/o timeout",
    "network is unreachable", "no route to host", "no such host", "tls:", "x509:",
];

/// What has been read of those logs. They are long, so it is kept from one look to the next.
#[derive(Default)]
pub(super) struct Standstill {
    pub failures: Vec<Failure>,
    /// The last complaint of a kubelet whose Node Talos has not seen.
    pub registration: Option<String>,
    /// It has a pod that may be a CNI's.
    pub has_other_pods: bool,
    /// Kubernetes answers and has a Node. So the machine does not wait for a bootstrap or for the first API server.
    pub is_cluster_up: bool,
}

impl Standstill {
    /// `is_cluster_up` is awaited only if the answer matters.
    pub async fn read(
        client: &Client,
        sight: &Sight,
        log: &TalosLog,
        is_cluster_up: impl Future<Output = bool>,
    ) -> Result<Self> {
        let failures = controllers::failing(&client.controller_log().await?, SystemTime::now());
        let mut found = Self { failures, ..Self::default() };
        if sight.lacks("nodeReady").is_some() && client.node_status().await?.is_none() {
            let lines = client.last_lines(LogSource::Service("kubelet".to_owned()), LogSource::LAST_LINES).await?;
            found.registration = failing_registration(&lines);
        }
        if found.failures.iter().any(|failure| failure.holds_up == HoldsUp::Manifests) {
            found.has_other_pods = client.containers().await?.iter().any(|(name, _)| !is_talos_pod(name));
        }
        found.is_cluster_up = found.cut_off(sight, log).is_some() && is_cluster_up.await;
        Ok(found)
    }

    pub fn troubles(&self, sight: &Sight, log: &TalosLog) -> Vec<Trouble> {
        let awaited = self.failures.iter().filter(|failure| self.waits_for(failure.holds_up, sight));
        let cut_off = self.cut_off(sight, log).filter(|_| self.is_cluster_up);
        awaited.map(|failure| failure.trouble.clone()).chain(cut_off).collect()
    }

    fn waits_for(&self, part: HoldsUp, sight: &Sight) -> bool {
        match part {
            // The services are listed only while one of them is not well.
            HoldsUp::Service(id) => {
                !sight.services.is_empty() && sight.service(id).is_none_or(|service| service.state != "Running")
            }
            HoldsUp::StaticPods => sight.awaited_component().is_some(),
            // Only the CNI among them keeps a Node from being Ready, and one that has a pod is on its way.
            HoldsUp::Manifests => {
                sight.status.is_ready_but_for_node() && sight.awaited_component().is_none() && !self.has_other_pods
            }
            HoldsUp::Nothing => false,
        }
    }

    fn cut_off(&self, sight: &Sight, log: &TalosLog) -> Option<Trouble> {
        let is_joining = sight.is_preparing("etcd") && sight.status.stage == Stage::Booting;
        let (code, awaited, verdict, reason) = if is_joining {
            (Code::ETCD_NOT_JOINED, "waiting to join etcd", "its etcd cannot join", log.failing_join()?)
        } else {
            sight.lacks("nodeReady")?;
            (
                Code::KUBELET_UNREGISTERED,
                "waiting for its Node",
                "its kubelet cannot register",
                self.registration.clone()?,
            )
        };
        // That one word is all that Talos says when a firewall drops its calls to the other members.
        (mentions(&reason, &CUT_OFF) || reason == "timeout").then(|| Trouble::new(code, awaited, verdict, reason))
    }
}

/// Those that run without a CNI, and bring none.
fn is_talos_pod(name: &str) -> bool {
    let mut programs = Component::ALL.into_iter().map(Component::name).chain(["kube-proxy"]);
    name.strip_prefix("kube-system/").is_some_and(|pod| programs.any(|program| pod.starts_with(program)))
}
