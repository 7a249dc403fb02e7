//! Restarting the built-in DaemonSets that read their ConfigMaps only when they start.
//!
//! The request that changes a ConfigMap also marks it with the time, and a DaemonSet's pod template carries the marks
//! of the ConfigMaps that it mounts. So the pods restart once for each change, in whichever run reaches them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::fill;
use crate::kubernetes::nodes::annotation;
use crate::kubernetes::{items, text};

pub(super) const MARK: &str = "talforge.dev/config-changed";
const NAMESPACE: &str = "kube-system";
/// CoreDNS reloads its config by itself, and other workloads are their authors' business.
const READERS: [&str; 2] = ["kube-proxy", "kube-flannel"];

pub(super) struct Restarts {
    /// Each ConfigMap that a reader mounts, and its mark once it is known to have one.
    marks: BTreeMap<String, Option<String>>,
}

impl Restarts {
    pub(super) fn new(objects: &[Value]) -> Self {
        let mounted = objects.iter().filter(|object| is_reader(object)).flat_map(mounted);
        Self { marks: mounted.map(|name| (name.to_owned(), None)).collect() }
    }

    pub(super) fn watches(&self, object: &Value) -> bool {
        is_built_in(object, "ConfigMap") && self.marks.contains_key(text(object, "/metadata/name"))
    }

    /// Gives a ConfigMap a new mark if `outcome`, its dry run, shows a change. Otherwise it keeps the one that it has.
    pub(super) fn note_config(&mut self, name: &str, live: Option<&Value>, outcome: &Value) {
        let mark = match live {
            Some(live) if live["data"] == outcome["data"] && live["binaryData"] == outcome["binaryData"] => {
                annotation(live, MARK).map(str::to_owned)
            }
            _ => Some(Timestamp::now().to_string()),
        };
        self.marks.insert(name.to_owned(), mark);
    }

    pub(super) fn mark_config(&self, wanted: &mut Value) {
        if self.watches(wanted)
            && let Some(Some(mark)) = self.marks.get(text(wanted, "/metadata/name"))
        {
            fill(wanted, &["metadata", "annotations", MARK], &mark.as_str().into());
        }
    }

    /// Puts the marks of its ConfigMaps, which have been synced by now, into a reader's pod template.
    pub(super) fn mark_reader(&self, wanted: &mut Value, live: Option<&Value>) {
        if !is_reader(wanted) {
            return;
        }
        let marks: Vec<&str> = mounted(wanted).filter_map(|name| self.marks.get(name)?.as_deref()).collect();
        // Taking a mark away would restart the pods too.
        let before = live.and_then(|live| annotation(live.pointer("/spec/template")?, MARK));
        let mark = if marks.is_empty() { before.map(str::to_owned) } else { Some(marks.join(",")) };
        if let Some(mark) = mark {
            fill(wanted, &["spec", "template", "metadata", "annotations", MARK], &mark.into());
        }
    }
}

fn is_built_in(object: &Value, kind: &str) -> bool {
    text(object, "/kind") == kind && text(object, "/metadata/namespace") == NAMESPACE
}

fn is_reader(object: &Value) -> bool {
    is_built_in(object, "DaemonSet") && READERS.contains(&text(object, "/metadata/name"))
}

fn mounted(reader: &Value) -> impl Iterator<Item = &str> {
    items(reader, "/spec/template/spec/volumes").iter().filter_map(|volume| volume.pointer("/configMap/name")?.as_str())
}
