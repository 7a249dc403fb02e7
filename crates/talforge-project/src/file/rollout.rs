//! Reading `rollout`, and the shares in `maxUnavailable`.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::tz::TimeZone;
use talforge_config::{Code, Diagnostic, Role, go, yaml};

use super::fields::Fields;
use super::keys::{self, Key};
use super::nodes::Draft;
use crate::policy::{Check, Condition, Gate, Hook, Hooks, Objects, Policy, Program, Window};
use crate::suggestion::suggest;

const GATE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const HOOK_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Longer times are slips, and could overflow a clock.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// `groups` are those that the project declares or a node lists.
pub(super) fn policy(top: &mut Fields, groups: &HashSet<&str>) -> Policy {
    let Some(map) = top.get("rollout") else { return Policy::default() };
    within(top, map, "`rollout`", keys::ROLLOUT, |fields| {
        let hooks = fields.get("hooks").map(|map| {
            within(fields, map, "`hooks`", keys::HOOKS, |fields| {
                let mut read = |key, table| list(fields, key, "a hook", table, |fields| hook(fields, groups));
                Hooks {
                    after_bootstrap: read("afterBootstrap", keys::BOOTSTRAP_HOOK),
                    before_reboot: read("beforeReboot", keys::HOOK),
                    after_reboot: read("afterReboot", keys::HOOK),
                }
            })
        });
        Policy {
            order: group_names(fields, "order", groups),
            soak: fields.with("soak", duration).unwrap_or_default(),
            windows: list(fields, "windows", "a window", keys::WINDOW, window),
            gates: list(fields, "gates", "a gate", keys::GATE, gate),
            hooks: hooks.unwrap_or_default(),
        }
    })
}

/// Reads an inner map, whose mistakes go to the outer one.
fn within<T>(
    outer: &mut Fields,
    map: &yaml::Node,
    what: &str,
    table: &'static [Key],
    read: impl FnOnce(&mut Fields) -> T,
) -> T {
    let mut fields = Fields::new(map, what, &[table]);
    let result = read(&mut fields);
    outer.problems.append(&mut fields.problems);
    result
}

/// A list of maps. Whenever `read` gives nothing it has noted a mistake, so no gate or window is dropped in silence.
fn list<T>(
    fields: &mut Fields,
    key: &str,
    what: &str,
    table: &'static [Key],
    read: impl Fn(&mut Fields) -> Option<T>,
) -> Vec<T> {
    let Some(list) = fields.get(key) else { return Vec::new() };
    if !list.is_seq() {
        fields.refuse(list, format!("`{key}` is a list, not {}", list.describe()));
    }
    list.items().iter().filter_map(|item| within(fields, item, what, table, &read)).collect()
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let nanoseconds = go::duration::parse(text).and_then(|nanoseconds| u64::try_from(nanoseconds).ok());
    let duration = nanoseconds.map(Duration::from_nanos).filter(|duration| *duration <= LONGEST);
    duration.ok_or("expected a time in h, m or s of at most a year, such as 90s or 1h30m")
}

fn some_time(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or("expected more than no time")
}

/// A misspelt group would let its nodes go out of turn, or without their hooks.
fn group_names(fields: &mut Fields, key: &str, known: &HashSet<&str>) -> Vec<String> {
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    for (name, location) in fields.texts(key).unwrap_or_default() {
        let error = |message| Diagnostic::error(Code::BAD_VALUE, message).at(&location);
        if !known.contains(name.as_str()) {
            let error = error(format!("the project has no group `{name}`"));
            fields.problems.push(suggest(error, &name, known.iter().copied()));
        } else if !seen.insert(name.clone()) {
            fields.problems.push(error(format!("the group `{name}` is listed twice")));
        }
        names.push(name);
    }
    names
}

fn window(fields: &mut Fields) -> Option<Window> {
    fields.require("start", "'0 2 * * SUN'");
    fields.require("duration", "4h");
    let expected = "expected a time zone, such as Europe/Paris or UTC";
    let zone =
        fields.with("timezone", |name| TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or(expected));
    let (start, duration) = (fields.with("start", Window::schedule), fields.with("duration", some_time));
    Some(Window::new(start?, duration?, zone.unwrap_or(TimeZone::UTC)))
}

fn hook(fields: &mut Fields, groups: &HashSet<&str>) -> Option<Hook> {
    fields.require("run", "[helmfile, sync]");
    let (groups, timeout) = (group_names(fields, "groups", groups), fields.with("timeout", some_time));
    Some(Hook { run: program(fields)?, groups, timeout: timeout.unwrap_or(HOOK_TIMEOUT) })
}

/// Arguments stay exactly as they are written, since one may be a script of several lines.
fn program(fields: &mut Fields) -> Option<Program> {
    fields.words("run").map(Program)
}

fn gate(fields: &mut Fields) -> Option<Gate> {
    let timeout = fields.with("timeout", some_time).unwrap_or(GATE_TIMEOUT);
    let description = fields.verbatim("description", |text| Ok(text.split_whitespace().collect::<Vec<_>>().join(" ")));
    if fields.get("run").is_some() {
        for key in ["apiVersion", "kind", "namespace", "name", "labelSelector", "expr"] {
            if let Some(value) = fields.get(key) {
                fields.refuse(value, format!("a gate with `run` takes no `{key}`"));
            }
        }
        return Some(Gate { check: Check::Program { run: program(fields)? }, timeout, description });
    }
    fields.require("apiVersion", "ceph.rook.io/v1");
    fields.require("kind", "CephCluster");
    fields.require("expr", "status.ceph.health == 'HEALTH_OK'");
    let (api_version, kind) = (fields.with("apiVersion", api_version), fields.parsed("kind"));
    let (namespace, name) = (fields.with("namespace", word), fields.parsed("name"));
    let (label_selector, expr) = (label_selector(fields), fields.verbatim("expr", Condition::parse));
    let objects = Objects { api_version: api_version?, kind: kind?, namespace, name, label_selector };
    Some(Gate { check: Check::Objects { objects, expr: expr? }, timeout, description })
}

/// It goes into a URL's path or a selector, where other characters mean something.
fn word(text: &str) -> Result<String, &'static str> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-._".contains(character);
    let is_word = text.chars().all(is_plain) && !text.starts_with('.');
    is_word.then(|| text.to_owned()).ok_or("expected only letters, digits, `-`, `_` and `.`")
}

/// A word, perhaps with a domain and a slash before it.
fn qualified(text: &str) -> Result<String, &'static str> {
    let is_sound = text.splitn(2, '/').all(|part| !part.is_empty() && word(part).is_ok());
    is_sound.then(|| text.to_owned()).ok_or("expected a name such as app or app.kubernetes.io/name")
}

fn api_version(text: &str) -> Result<String, &'static str> {
    qualified(text).map_err(|_| "expected a group and a version, such as v1 or apps/v1")
}

/// Kubernetes's own form, or a text as `kubectl -l` takes it.
fn label_selector(outer: &mut Fields) -> Option<String> {
    let map = outer.get("labelSelector")?;
    if !map.is_map() {
        return outer.parsed("labelSelector");
    }
    let terms = within(outer, map, "a label selector", keys::SELECTOR, |fields| {
        let mut terms = list(fields, "matchExpressions", "an expression", keys::REQUIREMENT, requirement);
        let Some(labels) = fields.get("matchLabels") else { return terms };
        if !labels.is_map() {
            fields.refuse(labels, format!("`matchLabels` is a map, not {}", labels.describe()));
        }
        for (key, value) in labels.merged_entries() {
            match (key.text().map(qualified), value.text().map(word)) {
                (Some(Ok(key)), Some(Ok(value))) => terms.push(format!("{key}={value}")),
                _ => fields.refuse(value, "this is no label that Kubernetes takes"),
            }
        }
        terms
    });
    (!terms.is_empty()).then(|| terms.join(","))
}

fn requirement(fields: &mut Fields) -> Option<String> {
    fields.require("key", "app");
    fields.require("operator", "In");
    let operators = [("In", "in"), ("NotIn", "notin"), ("Exists", ""), ("DoesNotExist", "!")];
    let (key, operator) = (fields.with("key", qualified), fields.one_of("operator", &operators)?);
    let values: Vec<String> = fields.texts("values").into_iter().flatten().map(|(value, _)| value).collect();
    let takes_values = operator.ends_with("in");
    if takes_values == values.is_empty() || values.iter().any(|value| word(value).is_err()) {
        let message = "`In` and `NotIn` take `values` that are label values, and the other operators take none";
        fields.refuse(fields.get("operator")?, message);
    }
    Some(if takes_values {
        format!("{} {operator} ({})", key?, values.join(","))
    } else {
        format!("{operator}{}", key?)
    })
}

/// `maxUnavailable` as it is written.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Workers(u32),
    Percent(u32),
}

impl Limit {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let limit = match text.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|percent| (1..=100).contains(percent)).map(Self::Percent)
            }
            None => text.parse().ok().filter(|&count| count > 0).map(Self::Workers),
        };
        limit.ok_or("expected a whole number from 1 up, or a share such as 25%")
    }
}

/// A share is of the workers that have it from the same line and take the same turn. Of all workers, a quarter could be
/// the whole of a small group, such as the one that holds the data.
pub(super) fn resolve_limits(drafts: &mut [Draft], policy: &Policy) {
    let peers = |draft: &Draft| (policy.turn(&draft.node.groups), draft.node.origin("maxUnavailable").cloned());
    let mut sizes = HashMap::new();
    let is_counted = |draft: &&Draft| {
        matches!(draft.limit, Limit::Percent(_)) && draft.node.role == Role::Worker && !draft.node.pool
    };
    for draft in drafts.iter().filter(is_counted) {
        *sizes.entry(peers(draft)).or_insert(0) += 1;
    }
    for draft in drafts {
        let count = match draft.limit {
            Limit::Workers(count) => count,
            Limit::Percent(percent) => sizes.get(&peers(draft)).map_or(1, |size| (size * percent / 100).max(1)),
        };
        draft.node.settings.max_unavailable = count as usize;
    }
}
