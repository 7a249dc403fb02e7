//! `talforge.yaml`.

mod fields;
mod keys;
mod nodes;
mod rollout;
mod schema;
mod scope;
mod selector;
mod stand_ins;
mod stores;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Diagnostics, Location, check_endpoint, yaml};
use talforge_secrets::store::Store;

pub(crate) use nodes::Draft;
pub use schema::schema;
pub(crate) use scope::SchematicSource;

use self::fields::{Fields, repeated};
use self::nodes::NodeReader;
use self::scope::Scope;
use self::variables::Variables;
use crate::policy::Policy;
use crate::sealed::{Opener, SecretTexts};
use crate::tree::Tree;
use crate::{BundleSource, limits};

/// The name of the project file.
pub const PROJECT_FILE: &str = "talforge.yaml";
const FORMAT: u32 = 1;

/// As much of the file as could be read, and what is wrong with the rest.
pub(crate) struct ProjectFile {
    pub name: Option<String>,
    pub endpoint: Option<String>,
    pub secrets: Option<BundleSource>,
    pub roots: Option<Vec<(String, Location)>>,
    pub ignore: Vec<String>,
    pub prune_manifests: bool,
    pub origins: Vec<(&'static str, Location)>,
    /// An error if it is encrypted and there is no key.
    pub policy: Result<Policy, Diagnostic>,
    pub nodes: Vec<Draft>,
    pub node_names: Vec<String>,
    pub groups: Vec<String>,
    /// Each group that a node lists, where, and that node.
    pub memberships: Vec<(String, Location, String)>,
    pub secret_vars: Vec<String>,
    /// The files whose values are placeholders.
    pub locked: Vec<String>,
    pub unasked: Vec<Store>,
    pub secret_texts: SecretTexts,
    pub problems: Vec<Diagnostic>,
}

impl ProjectFile {
    /// The file's map, and whether its encrypted values are placeholders.
    pub fn open(tree: &Tree, opener: &Opener) -> Result<(yaml::Node, bool), Diagnostics> {
        let source = tree.source(Path::new(PROJECT_FILE))?;
        let opened = opener.open(&source)?;
        let locked = opened.locked;
        let Some(document) = opened.into_single()?.filter(yaml::Node::is_map) else {
            let error = Diagnostic::error(Code::BAD_VALUE, format!("{PROJECT_FILE} holds no settings"));
            return Err(error
                .at(&Location::new(&source, 1, 1))
                .help("`talforge init` writes one to start from")
                .into());
        };
        Ok((document, locked))
    }

    pub fn read((mut document, locked): (yaml::Node, bool), tree: &Tree, opener: &Opener) -> Result<Self, Diagnostics> {
        let locked_policy =
            document.get("rollout").filter(|value| locked && stand_ins::is_encrypted(value)).map(|value| {
                Diagnostic::error(Code::NO_KEY, "`rollout` is encrypted, and there is no key to read it with")
                    .at(&value.location)
            });
        if locked {
            let mut problems = Vec::new();
            stand_ins::put_in(&mut document, "", opener.dials, &mut problems);
            if !problems.is_empty() {
                return Err(problems.into());
            }
        }
        let mut fields = Fields::new(&document, PROJECT_FILE, &[keys::PROJECT, keys::SETTINGS]);
        check_format(&fields)?;
        let mut variables = Variables::new(tree, opener, locked);
        if locked {
            variables.locked_files.push(PROJECT_FILE.into());
        } else {
            variables.secrets.add_values(&document);
        }
        fields.require("name", "homelab");
        fields.require("endpoint", "https://10.0.0.10:6443");
        fields.require("nodes", "[{name: cp-1, role: controlplane}]");
        let (name, endpoint) = (fields.parsed("name"), fields.with("endpoint", endpoint));
        let secrets = stores::bundle(&mut fields);
        opener.references.enable(stores::schemes(&mut fields));
        let roots = fields.texts("fragments");
        let top = Scope::read(&mut fields, &mut variables);
        let prune_manifests = prune_manifests(&mut fields);
        let groups = groups(&mut fields, &mut variables);
        let entries = node_entries(&mut fields)?;
        let mut reader = NodeReader {
            top: &top,
            groups: &groups,
            variables: &mut variables,
            problems: &mut fields.problems,
            names: Vec::new(),
            memberships: Vec::new(),
            empty_schematic: Arc::default(),
        };
        let mut nodes = reader.read_all(entries);
        let NodeReader { names, memberships, .. } = reader;
        let known_groups = groups.keys().chain(memberships.iter().map(|(group, ..)| group)).map(String::as_str);
        let policy = rollout::policy(&mut fields, &known_groups.collect());
        rollout::resolve_limits(&mut nodes, &policy);
        Ok(Self {
            policy: locked_policy.map_or(Ok(policy), Err),
            nodes,
            node_names: names.into_iter().map(|(name, _)| name).collect(),
            memberships,
            name,
            endpoint,
            secrets,
            roots: roots.map(|roots| roots.into_iter().map(|(path, at)| (portable(&path), at)).collect()),
            ignore: top.ignore.unwrap_or_default(),
            prune_manifests,
            origins: top.origins,
            groups: groups.into_keys().collect(),
            secret_vars: variables.files(),
            unasked: variables.unasked,
            locked: variables.locked_files,
            secret_texts: variables.secrets,
            problems: fields.problems,
        })
    }
}

/// In another format, any key may mean something else, so nothing more is said.
fn check_format(fields: &Fields) -> Result<(), Diagnostic> {
    match fields.get("format") {
        Some(format) if format.text().map(str::trim) != Some(&FORMAT.to_string()) => {
            let error = Diagnostic::error(Code::FORMAT, format!("this talforge reads only `format: {FORMAT}`"));
            Err(error.at(&format.location).help("a later format needs a later talforge"))
        }
        _ => Ok(()),
    }
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let expected = "expected the https URL of the Kubernetes API, such as https://10.0.0.10:6443";
    check_endpoint(text).map(|()| text.to_owned()).map_err(|_| expected)
}

fn prune_manifests(fields: &mut Fields) -> bool {
    let Some(map) = fields.get("manifests") else { return false };
    let mut inner = Fields::new(map, "`manifests`", &[keys::MANIFESTS]);
    let prune = inner.flag("prune");
    fields.problems.append(&mut inner.problems);
    prune.unwrap_or(false)
}

fn groups(fields: &mut Fields, variables: &mut Variables) -> HashMap<String, Scope> {
    let mut groups = HashMap::new();
    let Some(map) = fields.get("groups") else { return groups };
    if !map.is_map() {
        fields.refuse(map, format!("at the top, `groups` is a map of names to settings, not {}", map.describe()));
    }
    let mut seen = HashMap::new();
    for (key, value) in map.merged_entries() {
        let mut inner = Fields::new(value, "a group", &[keys::SETTINGS]);
        let scope = Scope::read(&mut inner, variables);
        fields.problems.append(&mut inner.problems);
        match nodes::name(key.text().unwrap_or_default()) {
            Ok(name) => {
                fields.problems.extend(seen.insert(name.clone(), key).map(|first| repeated(key, &first.location)));
                groups.insert(name, scope);
            }
            Err(problem) => fields.refuse(key, problem),
        }
    }
    groups
}

fn node_entries<'a>(fields: &mut Fields<'a>) -> Result<&'a [yaml::Node], Diagnostic> {
    let Some(list) = fields.get("nodes") else { return Ok(&[]) };
    if !list.is_seq() {
        fields.refuse(list, format!("`nodes` is a list, not {}", list.describe()));
    }
    match list.items().get(limits::NODES) {
        Some(extra) => Err(Diagnostic::error(Code::LIMIT, format!("a project has at most {} nodes", limits::NODES))
            .at(&extra.location)),
        None => Ok(list.items()),
    }
}

/// A path as it may be written on Windows or with a leading `./`, spelled one way.
fn portable(path: &str) -> String {
    let path = path.replace('\\', "/");
    let plain = path.strip_prefix("./").unwrap_or(&path).trim_end_matches('/');
    if plain.is_empty() { path } else { plain.to_owned() }
}
