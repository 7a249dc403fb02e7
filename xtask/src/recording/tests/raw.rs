//! Reads a moment's answers by Talos's field numbers, without the client.

use serde_json::Value;

use crate::recording::message::each;
use crate::recording::timeline::{Answer, Mode, Moment};

pub const API_SERVER: &str = "kube-apiserver";

const STAGES: [&str; 9] = [
    "unknown",
    "booting",
    "installing",
    "maintenance",
    "running",
    "rebooting",
    "shutting down",
    "resetting",
    "upgrading",
];
const INSTALL_PHASES: [&str; 5] = ["pending", "installing", "installed", "waiting for a reboot", "failed"];

pub fn id(resource: &Value) -> &str {
    text(&resource["1"]["1"]["3"])
}

pub fn spec(resource: &Value) -> &Value {
    &resource["1"]["2"]["1"]
}

/// Protobuf leaves out an empty text.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

impl Moment {
    /// Whether the node gave all these answers. One that goes down during a look gives only some.
    pub fn has(&self, questions: &[&str]) -> bool {
        questions.iter().all(|question| matches!(self.answers.get(question), Some(Answer::Parts(_))))
    }

    /// Whether every question that is always worth asking got Talos's own answer.
    pub fn is_whole(&self) -> bool {
        let is_cut =
            |answer: &Answer| matches!(answer, Answer::None | Answer::Refused(talforge_api::Code::Unavailable, _));
        let optional = ["etcd-status", "etcd-members", "etcd-alarms", "api-server-log", "containers"];
        self.mode != Mode::Silent
            && self.answers.iter().all(|(name, answer)| optional.contains(name) || !is_cut(answer))
    }

    pub fn stage_name(&self) -> &'static str {
        STAGES[self.stage().unwrap_or(0) as usize]
    }

    /// The name and the reason of each condition that is not met.
    pub fn unmet(&self) -> Vec<(&str, &str)> {
        let conditions = self.parts("machine-status").iter().flat_map(|status| each(&spec(status)["2"]["2"]));
        conditions.map(|condition| (text(&condition["1"]), text(&condition["2"]))).collect()
    }

    pub fn lacks(&self, condition: &str) -> bool {
        self.unmet().iter().any(|(name, _)| *name == condition)
    }

    /// By Talos's own account, which leaves out the static pods that it does not know of yet.
    pub fn claims_ready(&self) -> bool {
        self.stage_name() == "running" && self.unmet().is_empty()
    }

    pub fn service_state(&self, id: &str) -> Option<&str> {
        self.parts("services").iter().find(|service| service["1"] == id).map(|service| text(&service["2"]))
    }

    /// The names in a folder, without its own.
    pub fn files(&self, question: &str) -> Vec<&str> {
        self.parts(question).iter().map(|entry| text(&entry["9"])).filter(|name| *name != ".").collect()
    }

    pub fn install_phase(&self) -> Option<&'static str> {
        let status = self.parts("install-status").first()?;
        Some(INSTALL_PHASES[spec(status)["2"].as_u64().unwrap_or(0) as usize])
    }

    pub fn has_logged(&self, phrase: &str) -> bool {
        self.parts("talos-log").iter().any(|line| text(&line["2"]).contains(phrase))
    }

    pub fn static_pod(&self, component: &str) -> Option<&Value> {
        self.parts("static-pods").iter().find(|pod| id(pod) == component).map(|pod| &spec(pod)["1"]["struct"])
    }

    pub fn container(&self, component: &str) -> Option<&Value> {
        let status = self.parts("pod-statuses").iter().find(|status| id(status).contains(component))?;
        Some(&spec(status)["1"]["struct"]["containerStatuses"][0])
    }

    pub fn ready_pods(&self) -> usize {
        let conditions =
            self.parts("pod-statuses").iter().flat_map(|pod| each(&spec(pod)["1"]["struct"]["conditions"]));
        conditions.filter(|condition| condition["type"] == "Ready" && condition["status"] == "True").count()
    }

    /// A control plane that is Ready, with all three components.
    pub fn serves(&self) -> bool {
        self.claims_ready() && self.ready_pods() == 3
    }
}
