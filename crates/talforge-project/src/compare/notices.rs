//! The changes that a reviewer must not miss, which may be one line among hundreds or no line of the config at all.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;
use talforge_config::diff::Change;
use talforge_config::{Config, Redactor, Secrets, go};

use crate::{Node, Rendered};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Notice {
    pub subject: Subject,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Layout,
    Role,
    Hostname,
    Image,
    Kubernetes,
    Key,
    Config,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub(super) struct Side<'a> {
    pub node: &'a Node,
    pub rendered: &'a Rendered,
    pub secrets: &'a Secrets,
}

pub(super) fn mended() -> Notice {
    Notice { subject: Subject::Config, message: "did not render before, so there is nothing to compare with".into() }
}

pub(super) fn between(before: &Side, after: &Side, changes: &[Change], redactor: &Redactor) -> Vec<Notice> {
    let mut notices = Vec::new();
    for ((subject, noun, old, old_secret), (.., new, new_secret)) in before.facts().into_iter().zip(after.facts()) {
        let message = match old_secret || new_secret {
            _ if old == new => continue,
            true => format!("{noun}changes from or to a secret value"),
            false => format!("{noun}{} -> {}", redactor.text(&old), redactor.text(&new)),
        };
        notices.push(Notice { subject, message });
    }
    if !changes.is_empty() {
        notices.extend(keys(before, after, changes).map(|message| Notice { subject: Subject::Key, message }));
    }
    notices
}

impl Side<'_> {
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

/// Keys are followed by their value, so one that only moves to another layout is no change.
fn keys(before: &Side, after: &Side, changes: &[Change]) -> impl Iterator<Item = String> {
    let [old, new] = [before, after].map(|side| texts(&side.rendered.config));
    let holds =
        |texts: &HashSet<String>, key: &str| texts.contains(key.trim()) || texts.contains(&go::base64::encode(key));
    let parts = before.secrets.parts().into_iter().zip(after.secrets.parts());
    let mut messages: Vec<String> = parts
        .filter(|(part, _)| !part.text.is_empty() && holds(&old, part.text) && !holds(&new, part.text))
        .map(|(part, successor)| match !successor.text.is_empty() && holds(&new, successor.text) {
            true => format!("{} of the bundle changes", part.path),
            false => format!("{} of the bundle is replaced or dropped", part.path),
        })
        .collect();
    let is_about_keys = |change: &&Change| {
        let subject = change.subject().to_lowercase();
        subject.contains("encryption") && !change.path.is_empty() && !subject.ends_with("secret")
    };
    messages.extend(changes.iter().filter(is_about_keys).map(|change| format!("{} changes", change.subject())));
    messages.into_iter()
}

fn texts(config: &Config) -> HashSet<String> {
    let mut texts = HashSet::new();
    for mut document in config.to_nodes() {
        document.visit_mut(&mut |node| texts.extend(node.text().map(|text| text.trim().to_owned())));
    }
    texts
}
