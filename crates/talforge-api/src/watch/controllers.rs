//! Talos's controllers, which bring settings into force. One that fails shows only in their log, and starts again
//! after a pause.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use talforge_config::blame::Suspect;
use talforge_config::{Code, Component};

use super::trouble::Trouble;
use crate::error::{mentions, printable};
use crate::{Client, LogSource, Result};

/// Some minutes of a machine on which several controllers fail.
const LINES: i32 = 2000;
/// The longest that a controller runs before it meets its error again. The one for Nodes tries for ten seconds.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(15);
const DOWNLOADER: &str = "k8s.ExtraManifestController";
/// Many fail once while a machine starts.
const FAILURES: usize = 2;
/// What a controller says while the API server or etcd is down, which has a cause of its own.
const NO_SERVER: [&str; 6] = ["127.0.0.1", "localhost", "etcdserver:", "deadline exceeded", "EOF", "Unauthorized"];

/// A place in the controllers' log.
#[derive(Clone, Debug, Default)]
pub struct LogMark(Option<String>);

/// A part of a config that Talos has accepted, and cannot bring into force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedSetting {
    /// With Talos's own reason, which may quote a value of the config.
    pub message: String,
    /// It is the kubelet's, etcd's or the control plane's, which would not start after the next boot.
    pub is_fatal: bool,
}

/// What cannot start while a controller fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HoldsUp {
    Service(&'static str),
    StaticPods,
    Manifests,
    Nothing,
}

/// A controller that is failing now.
#[derive(Clone)]
pub(crate) struct Failure {
    controller: String,
    pub trouble: Trouble,
    pub holds_up: HoldsUp,
}

impl Client {
    pub(crate) async fn controller_log(&self) -> Result<Vec<String>> {
        self.last_lines(log_source(), LINES).await
    }

    /// The end of the log now. Take it before a change, since a mended controller still shows its old failures.
    pub async fn log_mark(&self) -> Result<LogMark> {
        Ok(LogMark(self.last_lines(log_source(), 1).await?.pop()))
    }

    /// What has failed since the mark. Talos needs about two seconds after a change to show that.
    pub async fn failed_settings(&self, since: &LogMark) -> Result<Vec<FailedSetting>> {
        let (log, volumes) = futures::try_join!(self.controller_log(), self.failed_volumes())?;
        let volumes = volumes.iter().map(|(id, reason)| FailedSetting {
            message: super::trouble::volume(id, reason).message(),
            is_fatal: false,
        });
        Ok(failed_since(&log, since, SystemTime::now()).chain(volumes).collect())
    }

    /// Why Talos cannot download or read a manifest, while it cannot.
    pub async fn failing_download(&self) -> Result<Option<String>> {
        let failures = failing(&self.controller_log().await?, SystemTime::now());
        Ok(failures.iter().find(|failure| failure.controller == DOWNLOADER).map(|failure| failure.trouble.message()))
    }
}

fn log_source() -> LogSource {
    LogSource::Service("controller-runtime".to_owned())
}

fn failed_since(log: &[String], since: &LogMark, now: SystemTime) -> impl Iterator<Item = FailedSetting> + use<> {
    let start = log.iter().rposition(|line| since.0.as_ref() == Some(line)).map_or(0, |mark| mark + 1);
    failing(&log[start..], now).into_iter().map(|failure| FailedSetting {
        message: failure.trouble.message(),
        is_fatal: matches!(failure.holds_up, HoldsUp::Service(_) | HoldsUp::StaticPods),
    })
}

#[derive(Default)]
struct History {
    error: String,
    /// In a row, with that error.
    failures: usize,
    /// When it started again after the last of them.
    restarted: Option<Option<SystemTime>>,
}

/// The controllers that are failing now.
pub(crate) fn failing(log: &[String], now: SystemTime) -> Vec<Failure> {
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
    histories.iter().filter_map(|(controller, history)| failure(controller, &history.error)).collect()
}

/// Nothing for a controller whose failure is no sign of a fault, such as one that waits for another.
fn failure(controller: &str, error: &str) -> Option<Failure> {
    let of = |code, verdict: &str, suspects: &[Suspect], holds_up| {
        let trouble = Trouble::new(code, "waiting for its settings", verdict, error);
        Some(Failure {
            controller: controller.to_owned(),
            trouble: trouble.suspecting(suspects.iter().cloned()),
            holds_up,
        })
    };
    let setting = |verdict, suspect| of(Code::SETTING_FAILED, verdict, &[suspect], HoldsUp::Nothing);
    let manifest = |verdict| of(Code::MANIFEST_FAILED, verdict, &[Suspect::Manifests], HoldsUp::Manifests);
    match controller {
        "k8s.ManifestApplyController" if mentions(error, &NO_SERVER) => None,
        "k8s.ManifestApplyController" => manifest("a manifest cannot be applied"),
        DOWNLOADER => manifest("a manifest cannot be read"),
        "k8s.NodeApplyController" if mentions(error, &["not allowed to modify", "is invalid"]) => {
            let verdict = "Kubernetes refuses its labels or taints, so it cannot be cordoned either";
            let suspect = if error.contains("taints") { Suspect::Taints } else { Suspect::Labels };
            of(Code::NODE_UPDATE_REFUSED, verdict, &[suspect], HoldsUp::Nothing)
        }
        "network.RouteSpecController" => {
            of(Code::NO_ROUTE, "a route cannot be added", &[Suspect::Routes], HoldsUp::Nothing)
        }
        "k8s.KubeletSpecController" => {
            let suspects = [Suspect::Component(Component::Kubelet)];
            of(Code::SETTING_FAILED, "the kubelet's settings cannot be made", &suspects, HoldsUp::Service("kubelet"))
        }
        "k8s.ControlPlaneStaticPodController" | "k8s.RenderConfigsStaticPodController" => {
            let suspects = crate::Component::ALL.map(|component| Suspect::Component(component.into()));
            of(Code::SETTING_FAILED, "the control plane's settings cannot be made", &suspects, HoldsUp::StaticPods)
        }
        "etcd.SpecController" => {
            of(Code::SETTING_FAILED, "etcd's settings cannot be made", &[Suspect::Etcd], HoldsUp::Service("etcd"))
        }
        "runtime.KernelParamSpecController" => setting("a kernel parameter cannot be set", Suspect::KernelParameters),
        "runtime.KernelModuleSpecController" => setting("a kernel module cannot be loaded", Suspect::KernelModules),
        "network.LinkSpecController" => setting("a link cannot be set up", Suspect::Links),
        "network.AddressSpecController" => setting("an address cannot be added", Suspect::Links),
        "network.NfTablesChainController" => setting("the firewall cannot be set up", Suspect::Firewall),
        _ => None,
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// The log of a controller that has failed twice, from this second on.
    pub fn failed(second: u32, controller: &str, error: &str) -> Vec<String> {
        let fields = serde_json::json!({"controller": controller, "error": error});
        let line = |second| format!("2026-12-31T17:49:{second:02}.002Z ERROR controller failed {fields}");
        vec![line(second), line(second + 1)]
    }

    #[test]
    fn only_failures_after_the_mark_are_those_of_a_change() {
        let sysctl = failed(1, "runtime.KernelParamSpecController", "no such file");
        let log = [sysctl.clone(), failed(5, "k8s.KubeletSpecController", "cert-dir is not allowed")].concat();
        let since = |mark: Option<&String>| -> Vec<_> {
            let failed = failed_since(&log, &LogMark(mark.cloned()), SystemTime::now());
            failed.map(|setting| (setting.message, setting.is_fatal)).collect()
        };
        let kubelet = ("the kubelet's settings cannot be made: cert-dir is not allowed".to_owned(), true);
        assert_eq!(
            since(None),
            [kubelet.clone(), ("a kernel parameter cannot be set: no such file".to_owned(), false)]
        );
        assert_eq!(since(sysctl.last()), [kubelet]);
        assert_eq!(since(log.last()), []);
    }
}
