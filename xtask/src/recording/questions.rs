//! What a node is asked, and which fields of its answers are kept. Nothing else reaches a recording.
//!
//! Paths and field numbers are Talos's own, and are not taken from the client that the recordings are to check.

use std::sync::LazyLock;

use anyhow::Result;
use serde_json::{Value, json};

use super::message::{self, each};

pub const GET: &str = "/cosi.resource.State/Get";
pub const LIST: &str = "/cosi.resource.State/List";

/// A log is cut down to the last line with each of these.
const PHRASES: &[&str] = &[
    "retrying error",
    "failed to pull",
    "pulling \"",
    "installing Talos",
    "install successful",
    "failed to run installer",
    "UnattendedInstallController",
    "time query error",
    "failed looking up",
    "etcd is waiting to join",
    "promot",
    "recovering",
];

/// How soon a question is asked again. A node under emulation cannot answer them all every few seconds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    Always,
    Often,
    Seldom,
}

/// How an answer is cut into the parts that change on their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parts {
    Messages,
    Services,
    Lines,
}

pub struct Question {
    /// Its name in a recording.
    pub name: &'static str,
    pub pace: Pace,
    pub method: String,
    pub request: Value,
    pub parts: Parts,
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
    vec![
        get("machine-status", Always, "runtime", "MachineStatuses.runtime", "machine", ""),
        Question { parts: Parts::Services, ..call("services", Always, "ServiceList", json!({}), "1.2") },
        folder("etcd-folder", Always, "/var/lib/etcd"),
        get("install-status", Always, "runtime", "UnattendedInstallStatuses.runtime", "unattended-install", "").dated(),
        list("static-pods", Always, "k8s", "StaticPods.kubernetes", pod),
        list("pod-statuses", Always, "k8s", "StaticPodStatuses.kubernetes", &pod_status),

        list("node-status", Often, "k8s", "NodeStatuses.kubernetes", "1 2 3"),
        list("volumes", Often, "runtime", "VolumeStatuses.block", "1 2 3 7 11 12 16"),
        list("time", Often, "runtime", "TimeStatuses.v1alpha1", "1 3"),
        list("config-status", Often, "controlplane", "ConfigStatuses.kubernetes", ""),
        list("secrets-status", Often, "controlplane", "SecretStatuses.kubernetes", ""),
        list("api-server", Often, "controlplane", "APIServerConfigs.kubernetes", "1").dated(),
        list("controller-manager", Often, "controlplane", "ControllerManagerConfigs.kubernetes", "1 2").dated(),
        list("scheduler", Often, "controlplane", "SchedulerConfigs.kubernetes", "1 2").dated(),
        get("system-disk", Often, "runtime", "SystemDisks.block", "system-disk", ""),
        call("etcd-status", Often, "EtcdStatus", json!({}), "1.2.1 1.2.4 1.2.8 1.2.9 1.2.10"),
        call("etcd-members", Often, "EtcdMemberList", json!({"1": 1}), ""),
        log("machined-log", "machined"),
        log("controller-log", "controller-runtime"),

        call("version", Seldom, "Version", json!({}), "1.2.1 1.2.5 1.2.6 1.3 1.4"),
        call("etcd-alarms", Seldom, "EtcdAlarmList", json!({}), ""),
        call("boot-id", Seldom, "Read", json!({"1": "/proc/sys/kernel/random/boot_id"}), "2"),
        call("missing-file", Seldom, "Read", json!({"1": "/no-such-file"}), "2"),
        folder("kubelet-folder", Seldom, "/var/lib/kubelet/pki"),
        Question { method: "/storage.StorageService/Disks".to_owned(), ..call("disks", Seldom, "", json!({}), "") },
        list("block-disks", Seldom, "runtime", "Disks.block", ""),
        list("machine-type", Seldom, "config", "MachineTypes.config", ""),
        list("security", Seldom, "runtime", "SecurityStates", "1"),
        list("extensions", Seldom, "runtime", "ExtensionStatuses.runtime", "2.1 2.2"),
        list("links", Seldom, "network", "LinkStatuses.net", "2 5 11 22 30"),
        list("system", Seldom, "hardware", "SystemInformations.hardware", "5"),
        list("kubelet", Seldom, "k8s", "KubeletSpecs.kubernetes", "1"),
        list("extra-manifests", Seldom, "controlplane", "ExtraManifestsConfigs.kubernetes", "1.1 1.2 1.3"),
        get("hostname", Seldom, "network", "HostnameStatuses.net", "hostname", ""),
        get("nodename", Seldom, "k8s", "Nodenames.kubernetes", "nodename", "1 3"),
        list("unknown-type", Seldom, "runtime", "NoSuchTypes.runtime", ""),
    ]
});

/// `keep` is paths with spaces between them, or empty for all.
fn call(name: &'static str, pace: Pace, method: &str, request: Value, keep: &str) -> Question {
    let (method, keep) = (format!("/machine.MachineService/{method}"), keep.split(' ').map(str::to_owned).collect());
    Question { name, pace, method, request, parts: Parts::Messages, keep }
}

fn folder(name: &'static str, pace: Pace, path: &str) -> Question {
    call(name, pace, "List", json!({"1": path}), "2 6 7 9")
}

fn log(name: &'static str, id: &str) -> Question {
    Question { parts: Parts::Lines, ..call(name, Pace::Often, "Logs", json!({"1": "system", "2": id, "5": 200}), "2") }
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
    /// Also keeps a resource's version, and the time of its last change.
    fn dated(mut self) -> Self {
        self.keep.extend(["1.1.4", "1.1.8"].map(str::to_owned));
        self
    }

    /// Talos passes these on to etcd, and holds them for as long as that does not run.
    pub fn needs_etcd(&self) -> bool {
        self.method.contains("/Etcd")
    }

    /// What is kept of an answer.
    pub fn parts_of(&self, messages: &[Vec<u8>]) -> Result<Vec<Value>> {
        let keep: Vec<_> = self.keep.iter().map(String::as_str).collect();
        let messages = messages.iter().map(|bytes| message::read(bytes, &keep)).collect::<Result<Vec<_>>>()?;
        match self.parts {
            Parts::Messages => Ok(messages),
            Parts::Services => messages.iter().flat_map(|reply| each(&reply["1"]["2"])).map(service).collect(),
            Parts::Lines => telling_lines(&messages),
        }
    }
}

/// etcd's history tells of a bootstrap or a failed join. Of any other service the last event is enough.
fn service(whole: &Value) -> Result<Value> {
    let is_etcd = whole["1"] == "etcd";
    let events: &[&str] = if is_etcd { &["3"] } else { &["3.1.1", "3.1.2"] };
    let mut service = message::read(&message::write(whole)?, &[&["1", "2", "4.1", "4.2", "4.3"], events].concat())?;
    if !is_etcd && let Some(last) = each(&service["3"]["1"]).last().cloned() {
        service["3"]["1"] = last;
    }
    Ok(service)
}

fn telling_lines(chunks: &[Value]) -> Result<Vec<Value>> {
    let mut bytes = Vec::new();
    for chunk in chunks.iter().flat_map(|chunk| each(&chunk["2"])) {
        bytes.extend(message::write(chunk)?);
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let last_with = |phrase: &&str| lines.iter().rposition(|line| line.contains(phrase));
    let kept: std::collections::BTreeSet<_> = PHRASES.iter().filter_map(last_with).collect();
    Ok(kept.into_iter().map(|index| json!({"2": lines[index]})).collect())
}
