//! From the entries under `nodes` to nodes with their settings.

use std::collections::HashMap;
use std::sync::Arc;

use talforge_config::identity::{is_name, normal_mac, normal_uuid};
use talforge_config::{Code, Diagnostic, Location, Role, Schematic, yaml};

use super::fields::Fields;
use super::rollout::Limit;
use super::scope::{SchematicSource, Scope};
use super::variables::Variables;
use super::{keys, selector};
use crate::settings::{Libvirt, Settings};
use crate::suggestion::suggest;
use crate::template::Vars;
use crate::{Address, Node};

/// Leaves room for `.yaml` in a file name.
const LONGEST_NAME: usize = 240;

/// What reading a node's entry leaves to do.
pub(crate) struct Draft {
    pub node: Node,
    /// A share becomes a number only when all nodes are known.
    pub(super) limit: Limit,
    pub schematic: Option<SchematicSource>,
    via: Vec<(String, Location)>,
    /// Its settings have a mistake, so its config is not worth validating.
    pub faulty: bool,
}

pub(super) struct NodeReader<'a, 'b> {
    pub top: &'a Scope,
    pub groups: &'a HashMap<String, Scope>,
    pub variables: &'a mut Variables<'b>,
    pub problems: &'a mut Vec<Diagnostic>,
    /// Also of entries that are too wrong to give a node.
    pub names: Vec<(String, Location)>,
    pub memberships: Vec<(String, Location, String)>,
    pub empty_schematic: Arc<Schematic>,
}

pub(super) fn name(text: &str) -> Result<String, String> {
    if is_name(text) && text.len() <= LONGEST_NAME {
        return Ok(text.to_owned());
    }
    let shown: String = text.chars().take(60).collect();
    Err(format!(
        "`{shown}` cannot be a name; use up to {LONGEST_NAME} letters, digits, `-`, `_` and `.`, from a letter or digit"
    ))
}

impl NodeReader<'_, '_> {
    pub fn read_all(&mut self, entries: &[yaml::Node]) -> Vec<Draft> {
        let mut drafts: Vec<Draft> = entries.iter().filter_map(|entry| self.read(entry)).collect();
        self.check_names();
        self.resolve_via(&mut drafts);
        drafts
    }

    fn read(&mut self, entry: &yaml::Node) -> Option<Draft> {
        let mut fields = Fields::new(entry, "a node", &[keys::NODE, keys::SETTINGS]);
        if entry.is_map() || entry.is_null() {
            fields.require("name", "cp-1");
            fields.require("role", "worker");
        }
        let name = fields.with("name", name);
        self.names.extend(name.clone().zip(fields.get("name").map(|name| name.location.clone())));
        let draft = self.draft(name.clone(), entry, &mut fields);
        self.problems.extend(fields.problems.into_iter().map(|problem| name.iter().fold(problem, Diagnostic::node)));
        draft
    }

    fn draft(&mut self, name: Option<String>, entry: &yaml::Node, fields: &mut Fields) -> Option<Draft> {
        let role = fields.parsed::<Role>("role");
        let address = fields.parsed("address");
        let maintenance_address = fields.parsed("maintenanceAddress");
        let mac = fields.with("mac", |text| normal_mac(text).ok_or("expected a MAC, such as 52:54:00:00:00:11"));
        let uuid = fields.with("uuid", |text| normal_uuid(text).ok_or("expected a UUID of 32 hexadecimal digits"));
        let pool = pool(fields);
        let selector = selector::read(fields, pool);
        let groups = self.groups(fields, name.as_deref().unwrap_or_default());
        let own = Scope::read(fields, self.variables);

        let mut scopes = vec![self.top];
        scopes.extend(groups.iter().filter_map(|group| self.groups.get(group)));
        scopes.push(&own);
        let scopes = Scopes(scopes);
        let origins = scopes.origins();
        let settings =
            scopes.settings(&origins, &self.empty_schematic, Location::new(&entry.location.source, 1, 1), fields)?;
        let location = entry.location.clone();
        let (name, role) = name.zip(role)?;
        Some(Draft {
            node: Node {
                name,
                role,
                address,
                maintenance_address,
                groups,
                pool,
                selector,
                mac,
                uuid,
                settings,
                location,
                origins,
            },
            schematic: scopes.pick(|scope| &scope.schematic),
            via: scopes.pick(|scope| &scope.via).unwrap_or_default(),
            limit: scopes.pick(|scope| &scope.max_unavailable).unwrap_or(Limit::Workers(1)),
            faulty: scopes.0.iter().any(|scope| scope.faulty),
        })
    }

    fn groups(&mut self, fields: &mut Fields, node: &str) -> Vec<String> {
        let mut groups = Vec::new();
        for (group, location) in fields.texts("groups").unwrap_or_default() {
            let problem = match name(&group) {
                Ok(_) if groups.contains(&group) => format!("the group `{group}` is listed twice"),
                Ok(_) => {
                    self.memberships.push((group.clone(), location, node.to_owned()));
                    groups.push(group);
                    continue;
                }
                Err(problem) => problem,
            };
            fields.problems.push(Diagnostic::error(Code::BAD_VALUE, problem).at(&location));
        }
        groups
    }

    /// Names that differ only in case are one file on macOS and Windows, and one host everywhere.
    fn check_names(&mut self) {
        let mut seen = HashMap::new();
        for (name, location) in &self.names {
            if let Some(first) = seen.insert(name.to_ascii_lowercase(), location) {
                let error = Diagnostic::error(Code::REPEATED_NODE, format!("two nodes are named `{name}`"));
                self.problems.push(error.at(location).also(first, "the other one").node(name));
            }
        }
    }

    /// A `via` may name a node further down, so it is resolved only once all are read.
    fn resolve_via(&mut self, drafts: &mut [Draft]) {
        let known: HashMap<String, (Role, Option<Address>)> =
            drafts.iter().map(|Draft { node, .. }| (node.name.clone(), (node.role, node.address.clone()))).collect();
        let control_planes = || known.iter().filter(|(_, (role, _))| *role == Role::ControlPlane);
        let resolve = |text: &str| {
            let refuse = |why: &str| Diagnostic::error(Code::BAD_VALUE, format!("`via`: `{text}` {why}"));
            match (known.get(text), text.parse::<Address>()) {
                (Some((Role::ControlPlane, address)), _) => Ok(address.clone()),
                (Some(_), _) => Err(refuse("is a worker, and only control planes pass calls on")),
                (None, Ok(address)) if text.contains(['.', ':']) || text == "localhost" => Ok(Some(address)),
                (None, _) => {
                    let names = control_planes().map(|(name, _)| name.as_str());
                    Err(suggest(refuse("is neither a control plane of the project nor an address"), text, names))
                }
            }
        };
        let mut resolved = HashMap::new();
        for Draft { node, via, .. } in drafts {
            for (text, location) in via.drain(..) {
                match resolved.entry(text).or_insert_with_key(|text| resolve(text)) {
                    Ok(address) => node.settings.via.extend(address.clone()),
                    Err(error) => self.problems.push(error.clone().at(&location).node(&node.name)),
                }
            }
        }
    }
}

fn pool(fields: &mut Fields) -> bool {
    let pool = fields.flag("pool").unwrap_or(false);
    for key in ["address", "maintenanceAddress", "mac", "uuid"] {
        if pool && let Some(value) = fields.get(key) {
            fields.refuse(value, format!("a pool stands for many machines, so it has no `{key}`"));
        }
    }
    pool
}

/// A node's scopes, widest first.
struct Scopes<'a>(Vec<&'a Scope>);

impl Scopes<'_> {
    fn pick<T: Clone>(&self, setting: impl Fn(&Scope) -> &Option<T>) -> Option<T> {
        self.0.iter().rev().find_map(|scope| setting(scope).clone())
    }

    fn origins(&self) -> Vec<(&'static str, Location)> {
        let mut origins: Vec<(&str, Location)> = Vec::new();
        for (distance, scope) in self.0.iter().rev().enumerate() {
            for (key, location) in &scope.origins {
                // Of the wider scopes only settings are inherited: the `name` at the top is the cluster's.
                let applies = distance == 0 || keys::SETTINGS.iter().any(|setting| setting.name == *key);
                if applies && !origins.iter().any(|(known, _)| known == key) {
                    origins.push((key, location.clone()));
                }
            }
        }
        origins
    }

    /// None without the three versions. A missing one is mended once, at the `top`, so it is reported there.
    fn settings(
        &self,
        origins: &[(&str, Location)],
        empty_schematic: &Arc<Schematic>,
        top: Location,
        fields: &mut Fields,
    ) -> Option<Settings> {
        let origin = |key| origins.iter().find(|(known, _)| *known == key).map(|(_, location)| location);
        for (key, example) in [("talos", "v1.14.1"), ("contract", "v1.14"), ("kubernetes", "v1.35.4")] {
            if origin(key).is_none() {
                let error = Diagnostic::error(Code::MISSING_KEY, format!("`{key}` is not set, and has no default"));
                let help = format!("set it at the top, in a group or on the node, such as `{key}: {example}`");
                fields.problems.push(error.at(&top).help(help));
            }
        }
        let (talos, contract) = self.pick(|scope| &scope.talos).zip(self.pick(|scope| &scope.contract))?;
        if contract > talos.contract() {
            let message = format!("contract {contract} is ahead of Talos {talos}, which cannot read that layout");
            let error = Diagnostic::error(Code::CONTRACT_AHEAD, message).at(origin("contract")?);
            let help = format!("raise `talos`, or set `contract: {}` beside it", talos.contract());
            fields.problems.push(error.also(origin("talos")?, "the release").help(help));
            return None;
        }
        Some(Settings {
            talos,
            contract,
            base: self.pick(|scope| &scope.base).unwrap_or(true),
            kubernetes: self.pick(|scope| &scope.kubernetes)?,
            platform: self.pick(|scope| &scope.platform).unwrap_or_default(),
            arch: self.pick(|scope| &scope.arch).unwrap_or_default(),
            schematic: Arc::clone(empty_schematic),
            secureboot: self.pick(|scope| &scope.secureboot).unwrap_or(false),
            factory: self.pick(|scope| &scope.factory).unwrap_or_default(),
            image: self.pick(|scope| &scope.image).unwrap_or_default(),
            disk: self.pick(|scope| &scope.disk).unwrap_or_default(),
            hostname: self.pick(|scope| &scope.hostname).unwrap_or_default(),
            via: Vec::new(),
            max_unavailable: 1,
            drain: self.pick(|scope| &scope.drain).unwrap_or(true),
            libvirt: self.libvirt(),
            ignore: self.pick(|scope| &scope.ignore).unwrap_or_default(),
            vars: Vars(self.0.iter().flat_map(|scope| scope.vars.iter().cloned()).collect()),
        })
    }

    /// None if the narrowest scope that speaks of it says `false`, or none does. A wider `false` is passed over.
    fn libvirt(&self) -> Option<Libvirt> {
        let mut given = self.0.iter().rev().filter_map(|scope| scope.libvirt.clone());
        let narrowest = given.next()??;
        Some(given.flatten().fold(narrowest, Libvirt::over))
    }
}
