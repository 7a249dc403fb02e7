//! The changes that a reviewer must not miss, which may be one line among hundreds or no line of the config at all.

use std::fmt;

use serde::Serialize;
use talforge_config::hazard::{Hazard, Topic, Verdict};
use talforge_config::{Redactor, Secrets};

use crate::{Node, Rendered};

/// One such change, in words.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Notice {
    /// Printed before the message.
    pub subject: Subject,
    /// Redacted, such as `contract v1.11 -> v1.12`.
    pub message: String,
    /// What the hazards table makes of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hazard: Option<Verdict>,
    /// Where the message has the ids of two schematics: what the later one gains, loses and changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schematic: Vec<String>,
    /// The message tells nothing that `schematic` and the other notices do not tell better.
    #[serde(skip)]
    is_only_of_ids: bool,
}

impl Notice {
    fn new(subject: Subject, message: String) -> Self {
        Self { subject, message, hazard: None, schematic: Vec::new(), is_only_of_ids: false }
    }

    /// What people read of it.
    pub fn sentences(&self) -> impl Iterator<Item = String> {
        let parts = self.schematic.iter().map(|change| format!("the schematic {change}"));
        (!self.is_only_of_ids).then(|| self.message.clone()).into_iter().chain(parts)
    }
}

/// What a [`Notice`] is about. It prints in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// The contract.
    Layout,
    /// Control plane or worker, which only a reset changes.
    Role,
    /// The name under which the node registers.
    Hostname,
    /// The installer, the schematic, the Talos release, or the platform that they are for.
    Image,
    /// The `kubernetes` setting.
    Kubernetes,
    /// A key, token or authority.
    Key,
    /// Any other hazard, or a node that did not render before.
    Config,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One node, at the revision or now.
pub(super) struct Side<'a> {
    pub node: &'a Node,
    pub rendered: &'a Rendered,
    pub secrets: &'a Secrets,
}

pub(super) fn mended() -> Notice {
    Notice::new(Subject::Config, "did not render before, so there is nothing to compare with".into())
}

pub(super) fn between(before: &Side, after: &Side, hazards: &[Hazard], redactor: &Redactor) -> Vec<Notice> {
    let mut notices = Vec::new();
    let [old_schematic, new_schematic] = [before, after].map(|side| &side.node.settings.schematic);
    let (old_id, new_id) = (old_schematic.id().as_str(), new_schematic.id().as_str());
    for ((subject, noun, old, old_secret), (.., new, new_secret)) in before.facts().into_iter().zip(after.facts()) {
        if old == new {
            continue;
        }
        let message = if old_secret || new_secret {
            format!("{noun}changes from or to a secret value")
        } else {
            format!("{noun}{} -> {}", redactor.text(&old), redactor.text(&new))
        };
        let mut notice = Notice::new(subject, message);
        if old_id != new_id && new.contains(new_id) {
            notice.schematic = new_schematic.changes_since(old_schematic, redactor);
            let at =
                |text: &str, id, side: &Side| text.replace(id, "").replace(&side.node.settings.talos.to_string(), "");
            notice.is_only_of_ids = !notice.schematic.is_empty() && at(&old, old_id, before) == at(&new, new_id, after);
        }
        notices.push(notice);
    }
    for hazard in hazards {
        let renaming = notices.iter_mut().find(|notice| notice.subject == Subject::Hostname);
        match renaming {
            Some(notice) if hazard.topic == Topic::Name => notice.hazard = Some(hazard.verdict),
            _ => notices.push(describe(hazard, before, after, redactor)),
        }
    }
    notices
}

impl Side<'_> {
    /// The bundle's value at a path.
    fn part(&self, path: &str) -> Option<&String> {
        self.secrets.parts().into_iter().find(|part| part.path == path).map(|part| part.text)
    }

    /// Each with what to call it, its value, and whether that is secret.
    fn facts(&self) -> [(Subject, &'static str, String, bool); 8] {
        let (settings, config) = (&self.node.settings, &self.rendered.config);
        let (name, unnamed) =
            (config.hostname(), if config.has_stable_hostname() { "(Talos's own, stable)" } else { "(Talos's own)" });
        let hostname = name.map_or(unnamed, |name| name.str());
        let image = config.installer().map(|image| image.location()).or(self.node.origin("image"));
        let installer = self.rendered.installer.clone().unwrap_or_else(|| "(none)".into());
        // The factory's installer already names the schematic.
        let is_own_installer = !installer.contains(settings.schematic.id().as_str());
        let schematic = if is_own_installer { settings.schematic.id().as_str() } else { "(the installer's)" };
        let secureboot = if settings.secureboot { " with SecureBoot" } else { "" };
        [
            (Subject::Layout, "contract ", settings.contract.to_string(), false),
            (Subject::Role, "", self.node.role.to_string(), false),
            (Subject::Hostname, "", hostname.into(), name.is_some_and(|name| name.location().source.is_secret())),
            (Subject::Image, "installer ", installer, image.is_some_and(|location| location.source.is_secret())),
            (Subject::Image, "schematic ", schematic.into(), false),
            (Subject::Image, "Talos ", settings.talos.to_string(), false),
            (Subject::Image, "for ", format!("{} on {}{secureboot}", settings.platform, settings.arch), false),
            (Subject::Kubernetes, "", settings.kubernetes.to_string(), false),
        ]
    }
}

fn describe(hazard: &Hazard, before: &Side, after: &Side, redactor: &Redactor) -> Notice {
    let demand = match hazard.verdict {
        Verdict::Refuse => "refused: ",
        Verdict::Disrupt => "needs disrupt: ",
        Verdict::DropKey => "needs drop-key: ",
        Verdict::Rename => "needs rename: ",
        Verdict::Reboot => "needs a reboot: ",
        Verdict::Remark => "",
    };
    let mut message = format!("{demand}{}", redactor.text(&hazard.message));
    if let Topic::Key(Some(path)) = hazard.topic
        && before.part(path) != after.part(path)
    {
        message = format!("{path} of the bundle changes; {message}");
    }
    let subject = match hazard.topic {
        Topic::Key(_) => Subject::Key,
        Topic::Image => Subject::Image,
        Topic::Name => Subject::Hostname,
        Topic::Other => Subject::Config,
    };
    Notice { hazard: Some(hazard.verdict), ..Notice::new(subject, message) }
}
