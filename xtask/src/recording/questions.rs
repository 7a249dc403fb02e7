//! What a node is asked, and which fields of its answers are kept. Nothing else reaches a recording.
//!
//! Paths and field numbers are Talos's own, and are not taken from the client that the recordings are to check.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde_json::{Value, json};

use super::message::{self, each};
use super::timeline::Moment;

pub const GET: &str = "/cosi.resource.State/Get";
pub const LIST: &str = "/cosi.resource.State/List";

/// Talos's log is cut down to the last few lines with each of these, and the last few of other programs.
const PHRASES: &[&str] = &[
    "apply config request",
    "Bootstrap requested",
    "retrying error",
    "failed to pull",
    "pulling \"",
    ": downloading ",
    ": extracting",
    "installing Talos",
    "running Talos installer",
    "install successful",
    "failed to run installer",
    " failed, rebooting in ",
    "time query error",
    "failed looking up",
    "etcd is waiting to join",
    "recovering",
    "no suitable node IP",
];
const LAST_FEW: usize = 3;
const SERVICE_LINES: usize = 30;

/// Talos works out a kernel line's time anew at each call, so no line would ever be the same twice.
static KERNEL_TIME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^(\w+: +\w+: )\[[^\]]*\]").unwrap());

/// How soon a question is asked again. A node under emulation cannot answer them all every few seconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    /// At every look.
    Always,
    /// When an answer of the pace before it has changed.
    OnChange,
    /// At every fifth look.
    Often,
    /// At the first, the last and every twentieth look, and when the mode, the stage or whether etcd runs has changed.
    Seldom,
    /// Only in the one look that is kept for `doctor`.
    Examination,
}

/// How an answer is cut into the parts that change on their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parts {
    /// A part for each message.
    Messages,
    /// A part without an id is one more event of the service before it.
    Services,
    /// A part for each line of the kernel's log that is kept.
    TalosLog,
    /// That of the API server's last container, if one has exited.
    PodLog,
    /// The last lines of a service's log.
    ServiceLog,
    /// The last failures of Talos's controllers, and the starts that followed them.
    ControllerLog,
}

pub struct Question {
    /// Its name in a recording.
    pub name: &'static str,
    pub pace: Pace,
    pub method: String,
    pub parts: Parts,
    request: Value,
    /// Paths of field numbers, as [`message::read`] takes them.
    keep: Vec<String>,
}

/// The first one tells whether the node answers at all.
#[rustfmt::skip]
pub static QUESTIONS: LazyLock<Vec<Question>> = LazyLock::new(|| {
    use Pace::*;
    let pod = "1.struct.metadata 1.struct.spec.containers.name 1.struct.spec.containers.image";
    let container = ["name", "ready", "started", "containerID", "restartCount", "image", "state", "lastState"];
    let pod_status = container.map(|key| format!("1.struct.containerStatuses.{key} ")).concat()
        + "1.struct.phase 1.struct.startTime 1.struct.conditions.type 1.struct.conditions.status";
    let pod_log = json!({"1": "k8s.io", "2": "the container", "3": 1, "5": 20});
    vec![
        get("machine-status", Always, "runtime", "MachineStatuses.runtime", "machine", ""),
        Question { parts: Parts::Services, ..call("services", Always, "ServiceList", json!({}), "1.2.1 1.2.2 1.2.3.1.1 1.2.3.1.2 1.2.3.1.3 1.2.4") },
        folder("etcd-folder", Always, "/var/lib/etcd"),
        get("install-status", Always, "runtime", "UnattendedInstallStatuses.runtime", "unattended-install", "").versioned(),
        list("machine-type", Always, "config", "MachineTypes.config", ""),
        list("static-pods", Always, "k8s", "StaticPods.kubernetes", pod),
        list("pod-statuses", Always, "k8s", "StaticPodStatuses.kubernetes", &pod_status),

        list("node-status", OnChange, "k8s", "NodeStatuses.kubernetes", "1 2 3"),
        list("volumes", OnChange, "runtime", "VolumeStatuses.block", "1 2 3 7 10 12 16"),
        list("time", OnChange, "runtime", "TimeStatuses.v1alpha1", "1 3"),
        list("config-status", OnChange, "controlplane", "ConfigStatuses.kubernetes", ""),
        list("secrets-status", OnChange, "controlplane", "SecretStatuses.kubernetes", ""),
        list("api-server", OnChange, "controlplane", "APIServerConfigs.kubernetes", "1").versioned(),
        list("controller-manager", OnChange, "controlplane", "ControllerManagerConfigs.kubernetes", "1 2").versioned(),
        list("scheduler", OnChange, "controlplane", "SchedulerConfigs.kubernetes", "1 2").versioned(),
        get("system-disk", OnChange, "runtime", "SystemDisks.block", "system-disk", ""),
        call("etcd-status", OnChange, "EtcdStatus", json!({}), "1.2.1 1.2.4 1.2.8 1.2.9 1.2.10"),
        call("etcd-members", OnChange, "EtcdMemberList", json!({"1": 1}), ""),
        list("etcd-spec", OnChange, "etcd", "EtcdSpecs.etcd", "3"),
        list("kubelet", OnChange, "k8s", "KubeletSpecs.kubernetes", "1").versioned(),
        Question { parts: Parts::PodLog, ..call("api-server-log", OnChange, "Logs", pod_log, "2") },

        Question { parts: Parts::TalosLog, ..call("talos-log", Often, "Dmesg", json!({}), "2") },
        call("containers", Often, "Containers", json!({"1": "k8s.io", "2": 1}), "1.2.2 1.2.5"),
        folder("kubelet-folder", Often, "/var/lib/kubelet/pki"),
        folder("pod-logs-folder", Often, "/var/log/pods"),

        call("version", Seldom, "Version", json!({}), "1.2.1 1.2.5 1.2.6 1.3 1.4"),
        call("etcd-alarms", Seldom, "EtcdAlarmList", json!({}), ""),
        call("boot-id", Seldom, "Read", json!({"1": "/proc/sys/kernel/random/boot_id"}), "2"),
        call("missing-file", Seldom, "Read", json!({"1": "/no-such-file"}), "2"),
        Question { method: "/storage.StorageService/Disks".to_owned(), ..call("disks", Seldom, "", json!({}), "") },
        list("block-disks", Seldom, "runtime", "Disks.block", ""),
        list("security", Seldom, "runtime", "SecurityStates", "1"),
        list("extensions", Seldom, "runtime", "ExtensionStatuses.runtime", "2.1 2.2"),
        list("links", Seldom, "network", "LinkStatuses.net", "2 5 11 22 30"),
        list("system", Seldom, "hardware", "SystemInformations.hardware", "5"),
        list("platform", Seldom, "runtime", "PlatformMetadatas", "1"),
        list("diagnostics", Seldom, "runtime", "Diagnostics.runtime", "1 2"),
        list("extra-manifests", Seldom, "controlplane", "ExtraManifestsConfigs.kubernetes", "1.1 1.2 1.3"),
        get("hostname", Seldom, "network", "HostnameStatuses.net", "hostname", ""),
        get("nodename", Seldom, "k8s", "Nodenames.kubernetes", "nodename", "1 3"),
        list("unknown-type", Seldom, "runtime", "NoSuchTypes.runtime", ""),

        call("mounts", Examination, "Mounts", json!({}), ""),
        list("node-ip-filters", Examination, "k8s", "NodeIPConfigs.kubernetes", "1 2"),
        list("kube-prism", Examination, "k8s", "KubePrismConfigs.kubernetes", "3.1 3.2"),
        list("addresses", Examination, "network", "NodeAddresses.net", "1.1 1.2"),
        Question { parts: Parts::ControllerLog, ..service_log("controller-log", "controller-runtime", 2000) },
        service_log("kubelet-log", "kubelet", 60),
        service_log("etcd-log", "etcd", 60),
    ]
});

/// `keep` is paths with spaces between them, or empty for all.
fn call(name: &'static str, pace: Pace, method: &str, request: Value, keep: &str) -> Question {
    let (method, keep) = (format!("/machine.MachineService/{method}"), keep.split(' ').map(str::to_owned).collect());
    Question { name, pace, method, request, parts: Parts::Messages, keep }
}

fn service_log(name: &'static str, id: &str, lines: u32) -> Question {
    let request = json!({"1": "system", "2": id, "5": lines});
    Question { parts: Parts::ServiceLog, ..call(name, Pace::Examination, "Logs", request, "2") }
}

fn folder(name: &'static str, pace: Pace, path: &str) -> Question {
    call(name, pace, "List", json!({"1": path}), "2 6 7 9")
}

/// Keeps each resource's id, and these fields of its spec.
fn list(name: &'static str, pace: Pace, namespace: &str, kind: &str, spec: &str) -> Question {
    let keep = spec.split(' ').map(|path| format!("1.2.1.{path}")).chain(["1.1.3".to_owned()]).collect();
    let request = json!({"1": namespace, "2": format!("{kind}.talos.dev")});
    Question { name, pace, method: LIST.to_owned(), request, parts: Parts::Messages, keep }
}

fn get(name: &'static str, pace: Pace, namespace: &str, kind: &str, id: &str, spec: &str) -> Question {
    let mut question = Question { method: GET.to_owned(), ..list(name, pace, namespace, kind, spec) };
    question.request["3"] = id.into();
    question
}

impl Question {
    /// Also keeps a resource's version.
    fn versioned(mut self) -> Self {
        self.keep.push("1.1.4".to_owned());
        self
    }

    /// Nothing if there is no point in asking at this moment.
    pub fn request(&self, moment: &Moment) -> Option<Value> {
        // Talos passes these on to etcd, and holds them for as long as that does not run.
        if self.method.contains("/Etcd") && moment.is_control_plane() && !moment.etcd_runs() {
            return None;
        }
        let mut request = self.request.clone();
        if self.parts == Parts::PodLog {
            request["2"] = moment.parts("pod-statuses").iter().find_map(exited_api_server)?.into();
        }
        Some(request)
    }

    /// What is kept of an answer.
    pub fn parts_of(&self, messages: &[Vec<u8>]) -> Result<Vec<Value>> {
        let keep: Vec<_> = self.keep.iter().map(String::as_str).collect();
        let messages = messages.iter().map(|bytes| message::read(bytes, &keep)).collect::<Result<Vec<_>>>()?;
        match self.parts {
            Parts::Messages => Ok(messages),
            Parts::Services => services(&messages),
            Parts::TalosLog => Ok(lines(&KERNEL_TIME.replace_all(&text(&messages)?, "${1}[TIME]"), telling)),
            Parts::PodLog => Ok(lines(&text(&messages)?, |lines| last_few(lines, |_| true).collect())),
            Parts::ServiceLog => {
                Ok(lines(&text(&messages)?, |lines| (lines.len().saturating_sub(SERVICE_LINES)..lines.len()).collect()))
            }
            Parts::ControllerLog => Ok(lines(&text(&messages)?, of_failed_controllers)),
        }
    }
}

/// The name by which Talos gives out that container's log.
fn exited_api_server(status: &Value) -> Option<String> {
    let pod = status["1"]["1"]["3"].as_str().filter(|pod| pod.starts_with("kube-system/kube-apiserver-"))?;
    let container = &status["1"]["2"]["1"]["1"]["struct"]["containerStatuses"][0];
    let exit = container["state"].get("terminated").or(container["lastState"].get("terminated"))?;
    let id = exit["containerID"].as_str()?.rsplit('/').next()?;
    Some(format!("{pod}:kube-apiserver:{id:.12}"))
}

/// The histories of etcd and the kubelet tell of restarts and crashes. Those of the other services are left out.
fn services(replies: &[Value]) -> Result<Vec<Value>> {
    let mut parts = Vec::new();
    for service in replies.iter().flat_map(|reply| each(&reply["1"]["2"])) {
        parts.push(message::read(&message::write(service)?, &["1", "2", "4.1", "4.2", "4.3"])?);
        if service["1"] == "etcd" || service["1"] == "kubelet" {
            parts.extend(each(&service["3"]["1"]).iter().map(|event| json!({"3": {"1": event}})));
        }
    }
    Ok(parts)
}

fn text(chunks: &[Value]) -> Result<String> {
    let mut bytes = Vec::new();
    for chunk in chunks.iter().flat_map(|chunk| each(&chunk["2"])) {
        bytes.extend(message::write(chunk)?);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A message for each line whose index is chosen.
fn lines(text: &str, choose: fn(&[&str]) -> BTreeSet<usize>) -> Vec<Value> {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    choose(&lines).into_iter().map(|index| json!({"2": lines[index]})).collect()
}

/// The indices of the lines that are kept.
fn telling(lines: &[&str]) -> BTreeSet<usize> {
    let mut chosen: BTreeSet<_> =
        last_few(lines, |line| line.starts_with("user:") && !line.contains("[talos]")).collect();
    // The client takes a log without any line of Talos's for that of a container's host.
    chosen.extend(lines.iter().position(|line| line.starts_with("user:") && line.contains("]: [talos] ")));
    for phrase in PHRASES {
        chosen.extend(last_few(lines, |line| line.contains(phrase)));
    }
    chosen
}

fn of_failed_controllers(lines: &[&str]) -> BTreeSet<usize> {
    let controller = |line: &str| Some(line.split_once(r#""controller": ""#)?.1.split('"').next()?.to_owned());
    let failed = lines.iter().filter(|line| line.contains("controller failed")).filter_map(|line| controller(line));
    let mut chosen = BTreeSet::new();
    for name in failed.collect::<BTreeSet<_>>() {
        for event in ["controller failed", "controller starting"] {
            chosen.extend(last_few(lines, |line| line.contains(event) && controller(line).as_ref() == Some(&name)));
        }
    }
    chosen
}

fn last_few(lines: &[&str], matches: impl Fn(&str) -> bool) -> impl Iterator<Item = usize> {
    (0..lines.len()).rev().filter(move |index| matches(lines[*index])).take(LAST_FEW)
}
