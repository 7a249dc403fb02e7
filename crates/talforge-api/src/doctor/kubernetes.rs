//! Causes in etcd, and between the kubelet and the API server.

use std::time::SystemTime;

use talforge_config::Code;
use talforge_config::blame::Suspect;

use super::Finding;
use super::evidence::Evidence;
use crate::error::{mentions, printable};
use crate::log::{failing_registration, recent_complaint};
use crate::proto::specs;
use crate::watch::trouble::is_false_start;
use crate::{AlarmType, Client, Result, Stage};

/// A component that has run for longer has read its settings.
const UNPROVEN_SECONDS: i64 = 30;

pub(super) fn etcd(evidence: &Evidence) -> Vec<Finding> {
    let mut found = Vec::new();
    for alarm in &evidence.etcd_alarms {
        let member = format!("the member {:016x}", alarm.member_id);
        found.push(if alarm.alarm() == AlarmType::Nospace {
            let message = format!("etcd takes no writes: the database of {member} has reached its quota-backend-bytes");
            let help = "raise that or run `talosctl etcd defrag`, and then `talosctl etcd alarm disarm`";
            Finding::error(Code::ETCD_ALARM, message, help).suspecting([Suspect::Etcd])
        } else {
            let help = "take that control plane out with `talforge reset`, and add it again";
            Finding::error(Code::ETCD_ALARM, format!("etcd has found {member} corrupt"), help)
        });
    }
    if evidence.etcd_has_leader == Some(false) {
        let help = "bring the other control planes back; if they are lost, see `talforge etcd recover`";
        let finding = Finding::error(Code::ETCD_VOTER, "its etcd has no leader: it reaches too few voters", help);
        found.push(finding.suspecting([Suspect::Firewall, Suspect::Etcd]));
    }
    if evidence.sight.is_preparing("etcd")
        && evidence.sight.status.stage == Stage::Booting
        && let Some(reason) = evidence.log.failing_join()
    {
        let help = "in a new cluster, `talforge up` bootstraps it; otherwise see that it reaches the endpoint, and the \
            other control planes on ports 2379 and 2380";
        let finding =
            Finding::error(Code::ETCD_NOT_JOINED, format!("its etcd has not joined a cluster: {reason}"), help);
        found.push(finding.suspecting([Suspect::Endpoint, Suspect::Firewall, Suspect::Etcd]));
    }
    found
}

/// A component without a probe counts as ready from its start, and so looks well between two crashes.
pub(super) async fn restarted_pods(evidence: &Evidence, client: &Client, now: SystemTime) -> Result<Vec<Finding>> {
    let now = prost_types::Timestamp::from(now).seconds;
    let mut found = Vec::new();
    for pod in evidence.sight.pods.iter().filter(|pod| pod.state.ready) {
        let is_new = pod.started.is_some_and(|started| (now - started).abs() < UNPROVEN_SECONDS);
        if is_new && pod.last_exit.as_ref().is_some_and(is_false_start) {
            let message = format!("{} has crashed, and has only just started again", pod.state.component.name());
            let finding = Finding::error(Code::POD_CRASHING, message, super::help(Code::POD_CRASHING));
            let suspect = Suspect::Component(pod.state.component.into());
            found.push(finding.suspecting([suspect]).ending_with(&client.last_lines_of_pod(pod).await?));
        }
    }
    Ok(found)
}

/// Why its Node is missing or not Ready, by the kubelet's log.
pub(super) async fn node(evidence: &Evidence, client: &Client) -> Result<Option<Finding>> {
    if !evidence.registers || evidence.sight.service("kubelet").is_none_or(|kubelet| kubelet.state != "Running") {
        return Ok(None);
    }
    // An unregistered kubelet has no CNI either, since that comes as a pod.
    if evidence.node.is_some() && recent_complaint(&evidence.kubelet_log, &["cni plugin not initialized"]).is_some() {
        let help =
            "install a CNI, as with `rollout.hooks.afterBootstrap`; if there is one, see why its pod here does not run";
        let finding = Finding::error(Code::NO_CNI, "its Node is not Ready: no CNI has set up its network", help);
        return Ok(Some(finding.suspecting([Suspect::Cni])));
    }
    let Some(complaint) = failing_registration(&evidence.kubelet_log) else { return Ok(None) };
    let help =
        "see that an API server runs, that the node reaches the endpoint, and that it has this cluster's secrets";
    let mut message = format!("its kubelet cannot register: {complaint}");
    // A connection that breaks off was KubePrism's, on the machine itself, and only that knows where it has tried.
    if mentions(&complaint, &["connection reset", "EOF"]) {
        let prism = client.list::<specs::KubePrismConfig>().await?.into_iter().flat_map(|prism| prism.spec.endpoints);
        let tried: Vec<String> = prism.map(|endpoint| format!("{}:{}", endpoint.host, endpoint.port)).collect();
        if !tried.is_empty() {
            message += &format!("; KubePrism passes that on to {}", printable(&tried.join(", ")));
        }
    }
    let finding = Finding::error(Code::KUBELET_UNREGISTERED, message, help);
    Ok(Some(finding.suspecting([Suspect::Endpoint, Suspect::Firewall])))
}
