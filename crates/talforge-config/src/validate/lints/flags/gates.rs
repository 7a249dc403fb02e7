//! Feature gates, in `feature-gates` and in the kubelet's config.

use std::collections::BTreeMap;

use super::kubelet;
use super::lists::{Names, mention};
use super::programs::{Run, parse_bool, runs};
use crate::Component;
use crate::validate::prelude::*;
use crate::value::Data;

/// They set every gate of a stage.
const GROUPS: [&str; 2] = ["AllAlpha", "AllBeta"];

/// By gate: whether it is on, and where that is said.
type Settings<'a> = BTreeMap<&'a str, (bool, View<'a>)>;

pub(super) fn gates_can_be_set(check: &mut Check<'_>, _: View<'_>) {
    for run in runs(check) {
        let settings = settings(check, run);
        let has_flag = || run.names(run.program.flags).is_some_and(|flags| flags.facts("feature-gates").is_some());
        if settings.is_empty() || !has_flag() {
            continue;
        }
        let (Some(gates), program) = (run.names(run.program.gates), run.program.name()) else { continue };
        // The lists have the defaults and locks of a program that behaves as its own release.
        let is_itself = ["emulated-version", "min-compatibility-version"].iter().all(|flag| run.flag(flag).is_none());
        for (&name, &(is_on, value)) in settings.iter().filter(|(name, _)| !GROUPS.contains(name)) {
            let sets = format_args!("sets {}", mention(name, value));
            match gates.facts(name).map(Gate::new) {
                None => gates.fail(check, value, name, format_args!("{sets}, which is no feature gate of {program}")),
                Some(gate) if is_itself && gate.is_locked && gate.is_on != is_on => {
                    let complaint = format!("{sets}, which {program} {} locks to {}", gates.minor(), gate.is_on);
                    check.fail_and(value, complaint, |finding| finding.help("the program exits on this; take it out"));
                }
                Some(_) => {}
            }
        }
        if is_itself && !GROUPS.iter().any(|group| settings.contains_key(group)) {
            dependencies_hold(check, gates, &settings);
        }
    }
}

/// The last setting of a gate counts, and the kubelet's flag comes after its config. Fails what is no setting.
fn settings<'a>(check: &mut Check<'a>, run: Run<'a>) -> Settings<'a> {
    let mut settings = Settings::new();
    let is_kubelet = run.program.component == Some(Component::Kubelet);
    if is_kubelet {
        let gates = kubelet::CONFIG.read(check.config()).key("featureGates").entries();
        let switches = gates.filter(|(_, value)| matches!(value.data(), Some(Data::Bool(_))));
        settings.extend(switches.map(|(name, value)| (name, (value.bool(), value))));
    }
    for (item, value) in run.items("feature-gates") {
        // The control plane's programs take the name of a component before a gate.
        let item = item.strip_prefix("kube:").filter(|_| !is_kubelet).unwrap_or(item);
        match item.split_once('=').and_then(|(name, is_on)| Some((name.trim(), parse_bool(is_on.trim())?))) {
            Some((name, is_on)) => drop(settings.insert(name, (is_on, value))),
            None => check.fail_and(value, "is no list of feature gates", |finding| {
                finding.help("write it as `One=true,Other=false`")
            }),
        }
    }
    settings
}

/// From Kubernetes v1.35, a gate that is on needs others to be on.
fn dependencies_hold(check: &mut Check<'_>, gates: Names, settings: &Settings<'_>) {
    let is_on = |name| match (gates.facts(name).map(Gate::new), settings.get(name)) {
        (Some(gate), Some(&(is_on, _))) if !gate.is_locked => is_on,
        (gate, _) => gate.is_none_or(|gate| gate.is_on),
    };
    for (name, facts) in gates.all() {
        for needed in Gate::new(facts).needs.split_whitespace().filter(|needed| is_on(name) && !is_on(needed)) {
            if let Some(&(_, value)) = settings.get(needed).or(settings.get(name)) {
                let complaint = format_args!("leaves `{name}` on and `{needed}` off, but the first needs the second");
                check.fail_and(value, complaint, |finding| finding.help("the program exits on this; set both alike"));
            }
        }
    }
}

/// A gate's facts, such as `on locked needs One Other`.
pub(super) struct Gate {
    /// By default.
    pub is_on: bool,
    pub is_locked: bool,
    needs: &'static str,
}

impl Gate {
    pub fn new(facts: &'static str) -> Self {
        let (state, needs) = facts.split_once(" needs ").unwrap_or((facts, ""));
        Self { is_on: state.starts_with("on"), is_locked: state.ends_with("locked"), needs }
    }
}
