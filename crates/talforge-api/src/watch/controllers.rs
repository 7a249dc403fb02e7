//! Talos's controllers, which bring settings into force. One that fails shows only in their log, and starts again
//! after a pause.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use talforge_config::blame::Suspect;
use talforge_config::{Code, Component};

use super::{Finding, help};
use crate::error::{mentions, printable};

/// The longest that a controller runs before it meets its error again. The one for Nodes tries for ten seconds.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(15);
/// Many fail once while a machine starts.
const FAILURES: usize = 2;
/// What a controller says while the API server or etcd is down, which has a cause of its own.
const NO_SERVER: [&str; 6] = ["127.0.0.1", "localhost", "etcdserver:", "deadline exceeded", "EOF", "Unauthorized"];

#[derive(Default)]
struct History {
    error: String,
    /// In a row, with that error.
    failures: usize,
    /// When it started again after the last of them.
    restarted: Option<Option<SystemTime>>,
}

/// The controllers that are failing now.
pub(super) fn failing(log: &[String], now: SystemTime) -> Vec<Finding> {
    let mut histories: BTreeMap<String, History> = BTreeMap::new();
    for line in log {
        let Some((head, fields)) = line.find(" {").map(|at| line.split_at(at)) else { continue };
        let has_failed = head.ends_with("controller failed");
        if !has_failed && !head.ends_with("controller starting") {
            continue;
        }
        let fields: Value = serde_json::from_str(fields).unwrap_or_default();
        let history = histories.entry(fields["controller"].as_str().unwrap_or_default().to_owned()).or_default();
        if has_failed {
            let error = printable(fields["error"].as_str().unwrap_or_default());
            *history = History { error, failures: history.failures + 1, restarted: None };
        } else {
            let time = head.split(' ').next().and_then(|time| time.parse::<prost_types::Timestamp>().ok());
            history.restarted = Some(time.and_then(|time| time.try_into().ok()));
        }
    }
    let is_recent =
        |time: SystemTime| now.duration_since(time).unwrap_or_else(|ahead| ahead.duration()) < LONGEST_ATTEMPT;
    histories.retain(|_, history| {
        history.failures >= FAILURES && history.restarted.is_none_or(|at| at.is_some_and(is_recent))
    });
    histories.iter().filter_map(|(controller, history)| finding(controller, &history.error)).collect()
}

/// Nothing for a controller whose failure is no sign of a fault, such as one that waits for another.
fn finding(controller: &str, error: &str) -> Option<Finding> {
    let (code, cause, suspects) = match controller {
        "k8s.ManifestApplyController" if mentions(error, &NO_SERVER) => return None,
        "k8s.ManifestApplyController" => {
            (Code::MANIFEST_FAILED, "a manifest cannot be applied", vec![Suspect::Manifests])
        }
        "k8s.ExtraManifestController" => (Code::MANIFEST_FAILED, "a manifest cannot be read", vec![Suspect::Manifests]),
        "k8s.NodeApplyController" if mentions(error, &["not allowed to modify", "is invalid"]) => {
            let message = format!("Kubernetes refuses its labels or taints, so it cannot be cordoned either: {error}");
            let help = "a worker may not change its taints or most `kubernetes.io` labels; set them with kubectl";
            let suspect = if error.contains("taints") { Suspect::Taints } else { Suspect::Labels };
            return Some(Finding::error(Code::NODE_UPDATE_REFUSED, message, help).suspecting([suspect]));
        }
        "network.RouteSpecController" => {
            let help = "a gateway has to be in a subnet of its link";
            let message = format!("a route cannot be added: {error}");
            return Some(Finding::error(Code::NO_ROUTE, message, help).suspecting([Suspect::Routes]));
        }
        "k8s.KubeletSpecController" => {
            setting("the kubelet's settings cannot be made", Suspect::Component(Component::Kubelet))
        }
        "k8s.ControlPlaneStaticPodController" | "k8s.RenderConfigsStaticPodController" => {
            let suspects = crate::Component::ALL.map(|component| Suspect::Component(component.into()));
            (Code::SETTING_FAILED, "the control plane's settings cannot be made", suspects.into())
        }
        "etcd.SpecController" => setting("etcd's settings cannot be made", Suspect::Etcd),
        "runtime.KernelParamSpecController" => setting("a kernel parameter cannot be set", Suspect::KernelParameters),
        "runtime.KernelModuleSpecController" => setting("a kernel module cannot be loaded", Suspect::KernelModules),
        "network.LinkSpecController" => setting("a link cannot be set up", Suspect::Links),
        "network.AddressSpecController" => setting("an address cannot be added", Suspect::Links),
        "network.NfTablesChainController" => setting("the firewall cannot be set up", Suspect::Firewall),
        _ => return None,
    };
    Some(Finding::error(code, format!("{cause}: {error}"), help(code)).suspecting(suspects))
}

fn setting(cause: &'static str, suspect: Suspect) -> (Code, &'static str, Vec<Suspect>) {
    (Code::SETTING_FAILED, cause, vec![suspect])
}
