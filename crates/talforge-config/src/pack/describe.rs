//! What all the packs together say of one kind, for people.

use std::collections::HashMap;

use serde::Serialize;

use super::{Codec, Field, LEGACY, ListRule, Pack, Shape};
use crate::diff::effect_of_field;
use crate::hazard::acts_at_boot;
use crate::path::{child_path, is_within};
use crate::{Capability, Code, Contract, Diagnostic, nearest};

/// A kind, over all the releases that have it.
#[derive(Serialize)]
pub struct KindFacts {
    /// [`LEGACY`] for the legacy document.
    pub kind: &'static str,
    /// The first minor that has it, of those that have a pack.
    pub since: Contract,
    /// Whether its documents are told apart by `name`.
    pub named: bool,
    /// Parents stand before their fields. A field stands again for each release that changed what is said of it.
    pub fields: Vec<FieldFacts>,
}

/// A field, over the releases in which all this holds.
#[derive(Clone, PartialEq, Serialize)]
pub struct FieldFacts {
    /// `*` stands for any item of a list, and any key of a map.
    pub path: String,
    /// The first minor.
    pub since: Contract,
    /// The last minor. None if it is the newest.
    pub until: Option<Contract>,
    /// Such as `list of text`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The names that it takes, if those are fixed.
    pub values: Vec<&'static str>,
    /// What a fragment's value does to an earlier one. None inside a value that is only ever taken whole.
    pub merge: Option<String>,
    /// It is masked wherever it is shown.
    pub secret: bool,
    /// What a change takes on a running node: `reboot`, `try-mode`, `restart`, `manifests` or `next-install`.
    pub effects: Vec<&'static str>,
}

impl KindFacts {
    /// With the fields at and below a dotted path, which may leave out each `*`. An empty one gives all.
    pub fn of(kind: &str, path: &str) -> Result<Self, Diagnostic> {
        let newest = Pack::newest().kind(kind).ok_or_else(|| unknown_kind(kind))?;
        let (mut since, mut order, mut spans) = (None, Vec::new(), HashMap::<String, Vec<FieldFacts>>::new());
        for pack in Pack::all().rev() {
            let Some(own) = pack.kind(kind) else { continue };
            since = Some(pack.release().contract());
            let mut walk = Walk { pack, kind, fields: Vec::new() };
            walk.fields_of(own.shape, "", true, false);
            let mut next = 0;
            for field in walk.fields {
                // A field that later releases lack goes after the one that it followed.
                match order.iter().position(|path| *path == field.path) {
                    Some(position) => next = position,
                    None => order.insert(next, field.path.clone()),
                }
                next += 1;
                extend_back(spans.entry(field.path.clone()).or_default(), field);
            }
        }
        let wanted = bare(path);
        let picked = order.iter().filter(|path| is_within(&bare(path), &wanted));
        let fields: Vec<_> =
            picked.filter_map(|path| spans.remove(path)).flat_map(|all| all.into_iter().rev()).collect();
        if fields.is_empty() && !wanted.is_empty() {
            let error = Diagnostic::error(Code::UNKNOWN_PATH, format!("{kind} has no field `{path}` in any release"));
            let error = error.help(format!("`talforge explain --kind {kind}` lists its fields"));
            return Err(error.suggest(path, order.iter().map(String::as_str)));
        }
        Ok(Self { kind: newest.name, since: since.unwrap_or(Contract::NEWEST), named: newest.is_named, fields })
    }
}

fn unknown_kind(name: &str) -> Diagnostic {
    let error =
        Diagnostic::error(Code::UNKNOWN_KIND, format!("no Talos release that talforge knows has a kind `{name}`"));
    let kinds = || Pack::newest().kinds().iter().map(|kind| kind.name);
    if Pack::newest().kind(LEGACY).is_some_and(|legacy| legacy.shape.field(name).is_some()) {
        return error.help(format!("`{name}` is in the legacy document, which is `--kind {LEGACY}`"));
    }
    // Most names end alike, which would make any two of them near.
    let stem = |kind: &'static str| kind.trim_end_matches("Config");
    let lower = name.to_lowercase();
    match nearest(lower.trim_end_matches("config"), kinds().map(stem))
        .and_then(|near| kinds().find(|kind| stem(kind) == near))
    {
        Some(near) => error.help(format!("did you mean `{near}`?")),
        None => error.help(format!("the kinds are {}", kinds().collect::<Vec<_>>().join(", "))),
    }
}

/// Without `*` and `[0]`.
fn bare(path: &str) -> String {
    let keys = path.split('.').filter_map(|key| key.split('[').next());
    keys.filter(|key| !["", "*"].contains(key)).collect::<Vec<_>>().join(".")
}

/// `spans` run from the newest back, and `field` is of a release before them all.
fn extend_back(spans: &mut Vec<FieldFacts>, field: FieldFacts) {
    match spans.last_mut() {
        Some(last)
            if last.since.minor == field.since.minor + 1
                && *last == (FieldFacts { since: last.since, until: last.until, ..field.clone() }) =>
        {
            last.since = field.since;
        }
        _ => spans.push(field),
    }
}

/// Lists the fields that a kind has in one release.
struct Walk<'a> {
    pack: &'static Pack,
    kind: &'a str,
    fields: Vec<FieldFacts>,
}

impl Walk<'_> {
    fn fields_of(&mut self, shape: &'static Shape, parent: &str, merges: bool, is_secret: bool) {
        let minor = self.pack.release().contract();
        let is_header = |field: &&Field| parent.is_empty() && ["apiVersion", "kind"].contains(&field.name);
        for field in shape.fields().iter().filter(|field| !is_header(field)) {
            let (path, secret) = (child_path(parent, field.name), is_secret || field.is_secret);
            let (mut inner, mut inner_path, mut inner_merges) = (field.shape.target(), path.clone(), merges);
            while let Shape::List(element, _) | Shape::Map(element) = inner {
                inner_merges &= match inner {
                    Shape::List(_, rule) => matches!(rule, ListRule::MergeBy(_) | ListRule::MergeDevices),
                    _ => !field.replaces,
                };
                (inner, inner_path) = (element.target(), inner_path + ".*");
            }
            let is_name = parent.is_empty() && field.name == "name";
            self.fields.push(FieldFacts {
                since: minor,
                until: (minor != Contract::NEWEST).then_some(minor),
                type_name: type_name(field.shape),
                values: if let Shape::Enum(enumeration) = inner { enumeration.names.clone() } else { Vec::new() },
                merge: (merges && !is_name).then(|| merge_rule(field, self.pack)),
                secret,
                effects: self.effects(&path),
                path,
            });
            inner_merges &= !matches!(inner, Shape::Struct(definition) if definition.is_indivisible);
            self.fields_of(inner, &inner_path, inner_merges, secret);
        }
    }

    fn effects(&self, path: &str) -> Vec<&'static str> {
        let (release, kind) = (self.pack.release(), self.kind);
        let (effect, reboots) = (effect_of_field(release, kind, path), acts_at_boot(release, kind, path));
        let effects = [
            ("reboot", reboots),
            ("try-mode", effect.may_cut_off && !reboots),
            ("restart", effect.restarts && !reboots),
            ("manifests", effect.changes_manifests),
            ("next-install", kind == "UnattendedInstallConfig" || is_within(path, "machine.install")),
        ];
        effects.into_iter().filter(|(_, holds)| *holds).map(|(word, _)| word).collect()
    }
}

pub(super) fn type_name(shape: &Shape) -> String {
    let name = match shape {
        Shape::Pointer(target) => return type_name(target),
        Shape::List(item, _) => return format!("list of {}", type_name(item)),
        Shape::Map(value) => return format!("map of {}", type_name(value)),
        Shape::Text => "text",
        Shape::Bool => "bool",
        Shape::Int { .. } => "integer",
        Shape::Enum(_) => "choice",
        Shape::Struct(_) => "fields",
        Shape::Arguments => "map of text or list",
        Shape::Argument => "text or list",
        Shape::FreeForm => "map of anything",
        Shape::Any | Shape::Unknown => "anything",
        Shape::Codec(codec) => match codec {
            Codec::Duration => "duration",
            Codec::FileMode => "file mode",
            Codec::Base64 | Codec::Base64Key => "base64",
            Codec::Url | Codec::Endpoint => "URL",
            Codec::DiskSize | Codec::ByteSize => "size",
            Codec::SizeCondition => "size comparison",
            Codec::Size => "size or percentage",
            Codec::Cel => "CEL expression",
            Codec::PortRange => "port or range",
            Codec::Mac => "MAC address",
            Codec::Address => "IP address",
            Codec::Prefix => "IP prefix",
            Codec::AddressPort => "IP address and port",
        },
    };
    name.to_owned()
}

/// What `merge` does with this field, in a few words.
pub(super) fn merge_rule(field: &Field, pack: &Pack) -> String {
    let is_pointer = matches!(field.shape, Shape::Pointer(_));
    let rule = match field.shape.target() {
        _ if field.blocks_merge => "blocks any merge",
        Shape::List(_, ListRule::MergeBy(key)) => return format!("merged by {key}"),
        Shape::List(_, ListRule::ReplaceBy(key)) => return format!("replaced by {key}"),
        Shape::List(_, ListRule::MergeDevices) => "merged by interface or selector",
        Shape::Struct(definition) if definition.is_indivisible => "replaced",
        Shape::Struct(_) => "merged",
        Shape::FreeForm if field.replaces && !pack.has(Capability::MergeOverNull) => "replaced, even if left out",
        Shape::List(..) | Shape::Map(_) | Shape::Arguments | Shape::FreeForm if field.replaces => "replaced",
        Shape::List(..) => "appended",
        Shape::Map(_) | Shape::Arguments | Shape::FreeForm => "merged by key",
        Shape::Codec(Codec::SizeCondition) => "set once",
        Shape::Codec(Codec::ByteSize) if !pack.has(Capability::MergeableSizes) => "set once",
        Shape::Bool | Shape::Codec(Codec::Cel | Codec::ByteSize) if !is_pointer => "replaced, even if left out",
        Shape::Bool | Shape::Codec(Codec::Cel | Codec::ByteSize | Codec::Base64 | Codec::Mac) => "replaced",
        Shape::Codec(Codec::Url | Codec::Endpoint) => "merged part by part",
        _ if is_pointer && pack.has(Capability::PointerZeroOverwrites) => "replaced",
        _ => "replaced, unless by zero",
    };
    rule.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diff::Pair;
    use crate::hazard::{self, MachineState, Verdict};
    use crate::{Config, Role, Source};

    fn facts_in(pack: &Pack, kind: &str, path: &str) -> FieldFacts {
        let minor = pack.release().contract();
        let holds = |field: &FieldFacts| field.since <= minor && field.until.is_none_or(|until| minor <= until);
        KindFacts::of(kind, path).unwrap().fields.into_iter().find(holds).unwrap()
    }

    #[test]
    fn the_effects_of_a_field_are_those_that_a_change_to_it_is_judged_to_have() {
        let changes = [
            ("machine.env", "machine: {env: {A: b}}"),
            ("machine.files", "machine: {files: [{path: /var/a}]}"),
            ("machine.udev.rules", "machine: {udev: {rules: [a]}}"),
            ("machine.sysctls", "machine: {sysctls: {a: b}}"),
            ("machine.kernel.modules.parameters", "machine: {kernel: {modules: [{name: a, parameters: [b]}]}}"),
            ("machine.registries.config.auth", "machine: {registries: {config: {a: {auth: {username: b}}}}}"),
            ("machine.network.nameservers", "machine: {network: {nameservers: [10.0.0.1]}}"),
            ("machine.network.hostname", "machine: {network: {hostname: a}}"),
            ("cluster.etcd.extraArgs", "machine: {}\ncluster: {etcd: {extraArgs: {a: b}}}"),
            ("cluster.proxy.mode", "machine: {}\ncluster: {proxy: {mode: ipvs}}"),
            ("cluster.apiServer.certSANs", "machine: {}\ncluster: {apiServer: {certSANs: [a]}}"),
        ];
        for pack in Pack::all().step_by(11) {
            let (release, role) = (pack.release(), Role::ControlPlane);
            let load = |text| Config::load(&Source::new("config", text), release).unwrap();
            for (path, text) in changes {
                let (old, new) = (load("machine: {}"), load(text));
                let (configs, hazards) =
                    (Pair { old: &old, new: &new }, hazard::of_config(&old, &new, &MachineState::new(role, release)));
                let reboots = hazards.iter().any(|hazard| hazard.verdict == Verdict::Reboot);
                let judged = [
                    reboots,
                    configs.may_cut_off() && !reboots,
                    configs.restarts_kubernetes(role) && !reboots,
                    configs.touches_manifests(release),
                ];
                let effects = facts_in(pack, LEGACY, path).effects;
                let told = ["reboot", "try-mode", "restart", "manifests"].map(|word| effects.contains(&word));
                assert_eq!(told, judged, "{path} on {release}");
            }
        }
    }

    #[test]
    fn a_field_is_told_of_once_for_each_release_that_has_it() {
        for kind in Pack::newest().kinds() {
            let fields = KindFacts::of(kind.name, "").unwrap().fields;
            for (earlier, later) in fields.iter().zip(fields.iter().skip(1)).filter(|(a, b)| a.path == b.path) {
                assert!(earlier.until.is_some_and(|until| until < later.since), "{} {}", kind.name, later.path);
            }
        }
        assert!(Pack::all().flat_map(Pack::kinds).all(|kind| Pack::newest().has_kind(kind.name)));
    }
}
