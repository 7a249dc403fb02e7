//! The facts that a simulated node must share with a real one, and how two timelines are compared.
//!
//! Each fact is followed on its own, since independent parts of Talos overtake each other from run to run. Within a
//! boot only the first appearance of a state counts, since health checks come and go on a slow machine. Ids,
//! addresses, sizes and times are part of no fact.

use std::collections::BTreeMap;

use talforge_api::Code;

use super::exceptions;
use super::raw::{API_SERVER, id, spec, text};
use crate::recording::questions::QUESTIONS;
use crate::recording::timeline::{Answer, Mode, Moment, Timeline};

/// The recorder can miss a state that lasts no longer than this many seconds.
const BRIEF: u64 = 8;

const VOLUME_PHASES: [&str; 8] =
    ["waiting", "failed", "missing", "located", "provisioned", "prepared", "ready", "closed"];

/// The state of each fact that this moment shows.
fn facts(moment: &Moment) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::new();
    let mut note = |fact: &str, state: &str| drop(facts.insert(fact.to_owned(), state.to_owned()));

    for question in QUESTIONS.iter() {
        match moment.answers.get(question.name) {
            Some(Answer::Parts(parts)) if parts.is_empty() => note(question.name, "nothing"),
            Some(Answer::Parts(_)) => note(question.name, "something"),
            // The node went down during the look.
            Some(Answer::None | Answer::Refused(Code::Unavailable, _)) | None => {}
            Some(Answer::Refused(code, message)) => note(question.name, &format!("{code:?}: {}", last_words(message))),
        }
    }

    let stage = moment.stage_name();
    note("stage", stage);
    if let Some(phase) = moment.install_phase() {
        note("install phase", phase);
    }
    if matches!(stage, "booting" | "running") {
        for condition in ["time", "services", "staticPods", "nodeReady"] {
            let count = moment.unmet().iter().filter(|(name, _)| *name == condition).count();
            note(&format!("conditions named {condition}"), &count.to_string());
        }
    }
    for service in ["etcd", "kubelet"] {
        if let Some(state) = moment.service_state(service) {
            note(&format!("{service} service"), state);
        }
    }
    if moment.service_state("etcd").is_some() && moment.has(&["etcd-folder"]) {
        let data = if moment.files("etcd-folder").is_empty() { "no data" } else { "data" };
        note("stage and etcd", &format!("{stage}, {data}"));
    }
    if moment.has_logged("service[etcd](Finished): Bootstrap requested") {
        note("log of the bootstrap", "there");
    }
    if moment.files("kubelet-folder").contains(&"kubelet-client-current.pem") {
        note("kubelet's certificate", "there");
    }

    for volume in moment.parts("volumes") {
        if ["META", "STATE", "EPHEMERAL"].contains(&id(volume)) {
            note(&format!("volume {}", id(volume)), VOLUME_PHASES[spec(volume)["1"].as_u64().unwrap_or(0) as usize]);
        }
    }
    let loop_devices = moment.parts("block-disks").iter().filter(|disk| id(disk).starts_with("loop"));
    if loop_devices.into_iter().any(|disk| spec(disk)["4"] == 1) {
        note("a read-only loop device", "there");
    }
    if let Some(node) = moment.parts("node-status").first() {
        note("Node", if spec(node)["2"] == 1 { "ready" } else { "not ready" });
    }

    for pod in moment.parts("static-pods") {
        let annotations = spec(pod)["1"]["struct"]["metadata"]["annotations"].as_object().into_iter().flatten();
        let keys: Vec<_> = annotations.map(|(key, _)| key.as_str()).collect();
        note(&format!("annotations of {}", id(pod)), &keys.join(" "));
    }
    if let Some(pod) = moment.static_pod(API_SERVER) {
        let version = |name| text(&pod["metadata"]["annotations"][format!("talos.dev/{name}-version")]);
        note("API server's versions", &format!("{} {}", version("config"), version("config-file")));
    }
    if let Some(container) = moment.container(API_SERVER) {
        if container["ready"] == true {
            note("API server", "ready");
        } else if container["state"]["waiting"]["reason"] == "CrashLoopBackOff" {
            note("API server", &format!("crashing with {}", container["lastState"]["terminated"]["exitCode"]));
        }
    }
    facts
}

/// The client goes by how some messages end. Their beginnings hold names and addresses.
fn last_words(message: &str) -> String {
    let words: Vec<_> = message.split(' ').collect();
    words[words.len().saturating_sub(2)..].join(" ")
}

/// A fact's states in the order of their first appearance, each with the seconds that it lasted in all.
type History = Vec<(String, u64)>;

/// The history of each fact, for each stretch in maintenance mode and each boot with a config.
fn boots(timeline: &Timeline) -> Vec<(Mode, BTreeMap<String, History>)> {
    let (mut boots, mut current) = (Vec::new(), None);
    for (index, (second, moment)) in timeline.0.iter().enumerate() {
        if !moment.is_whole() {
            continue;
        }
        let boot = Some((moment.mode, moment.parts("boot-id")));
        if std::mem::replace(&mut current, boot) != boot {
            boots.push((moment.mode, BTreeMap::<_, History>::new()));
        }
        let lasted = timeline.0.get(index + 1).map_or(0, |(next, _)| next - second);
        for (fact, state) in facts(moment) {
            let history = boots.last_mut().unwrap().1.entry(fact).or_default();
            match history.iter_mut().find(|(known, _)| *known == state) {
                Some((_, seconds)) => *seconds += lasted,
                None => history.push((state, lasted)),
            }
        }
    }
    // What a timeline starts or ends with cannot be missed.
    let ends =
        [timeline.0.first(), timeline.0.last()].map(|end| end.map(|(_, moment)| facts(moment)).unwrap_or_default());
    for (index, end) in [0, boots.len() - 1].into_iter().zip(ends) {
        for (fact, history) in &mut boots[index].1 {
            for (state, seconds) in history {
                if end.get(fact) == Some(state) {
                    *seconds = u64::MAX;
                }
            }
        }
    }
    boots
}

/// Where the simulator departs from the real node, a line for each fact and boot.
pub fn differences(name: &str, real: &Timeline, simulated: &Timeline) -> Vec<String> {
    // Some recordings lack this question.
    let has_containers = real.0.iter().any(|(_, moment)| moment.answers.contains_key("containers"));
    let (real, simulated) = (boots(real), boots(simulated));
    let modes = |boots: &[(Mode, _)]| Vec::from_iter(boots.iter().map(|(mode, _)| mode.name()));
    if modes(&real) != modes(&simulated) {
        return vec![format!("boots: really {:?}, simulated {:?}", modes(&real), modes(&simulated))];
    }
    let mut differences = Vec::new();
    for (number, ((_, real), (_, simulated))) in real.iter().zip(&simulated).enumerate() {
        for fact in std::collections::BTreeSet::from_iter(real.keys().chain(simulated.keys())) {
            if fact == "containers" && !has_containers {
                continue;
            }
            let counted = |facts: &BTreeMap<String, History>| {
                let history = facts.get(fact).into_iter().flatten();
                Vec::from_iter(history.filter(|(state, _)| !exceptions::cover(name, fact, state)).cloned())
            };
            let real: Vec<_> = counted(real).into_iter().map(|(state, _)| state).collect();
            let seen = counted(simulated).into_iter().filter(|(state, lasted)| *lasted > BRIEF || real.contains(state));
            let simulated: Vec<_> = seen.map(|(state, _)| state).collect();
            if real != simulated {
                differences.push(format!("boot {number}, {fact}: really {real:?}, simulated {simulated:?}"));
            }
        }
    }
    differences
}
