//! Whom a file is encrypted for, and how much of it.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use regex::Regex;
use talforge_config::yaml::{self, Node};
use talforge_config::{Code, Diagnostic};

use super::cipher::DataKey;
use super::keys::{self, Keys};
use super::scope::Scope;

const OTHER_KEY_FIELDS: [&str; 8] =
    ["kms", "gcp_kms", "hckms", "azure_keyvault", "hc_vault", "hc_vault_transit_uri", "pgp", "merge"];

/// The recipients of a file, and which of its values are encrypted. It may hold a data key, which `Debug` leaves out.
#[derive(Clone)]
pub struct Rule {
    pub(super) recipients: Recipients,
    pub(super) scope: Scope,
    pub(super) mac_only_encrypted: bool,
}

#[derive(Clone)]
pub(super) enum Recipients {
    Age(Vec<String>),
    /// Those of a file that was opened. Reusing its data key keeps also the ones that are not age keys.
    Opened {
        key: DataKey,
        entries: Vec<(String, Node)>,
    },
    /// Whom `sops` finds for this path.
    Program {
        config: Option<PathBuf>,
        path: PathBuf,
    },
}

impl Rule {
    /// Encrypts every value, for these age public keys.
    pub fn age(recipients: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Recipients::Age(recipients.into_iter().map(Into::into).collect()))
    }

    pub(super) fn new(recipients: Recipients) -> Self {
        Self { recipients, scope: Scope::default(), mac_only_encrypted: false }
    }

    /// What `sops` would use for a new file: the first fitting rule of the nearest `.sops.yaml`, with
    /// `SOPS_AGE_RECIPIENTS` in place of its keys. None if neither names a key.
    pub fn for_path(path: &Path) -> Result<Option<Self>, Diagnostic> {
        let path = resolve(path);
        let nearest = || path.ancestors().skip(1).map(|folder| folder.join(".sops.yaml")).find(|file| file.is_file());
        let config = env::var_os("SOPS_CONFIG").filter(|value| !value.is_empty()).map(PathBuf::from).or_else(nearest);
        let rule = config.map(|config| Self::from_config(&config, &path)).transpose()?.flatten();
        let given: Vec<_> = split(&env::var("SOPS_AGE_RECIPIENTS").unwrap_or_default()).collect();
        Ok(match rule {
            _ if given.is_empty() => rule,
            Some(rule) => Some(rule.for_age(&given)),
            None => Some(Self::age(given)),
        })
    }

    /// [`Self::for_path`], or else the user's own age keys.
    pub fn find(path: &Path, keys: &Keys) -> Result<Option<Self>, Diagnostic> {
        let own = || Some(keys.recipients()).filter(|own| !own.is_empty()).map(Self::age);
        Ok(Self::for_path(path)?.or_else(own))
    }

    /// The same values, for these age public keys.
    pub(super) fn for_age(self, recipients: &[String]) -> Self {
        Self { recipients: Recipients::Age(recipients.to_vec()), ..self }
    }

    /// A `.sops.yaml` that gives every file these recipients. None unless they are age keys that were named.
    pub fn to_config(&self) -> Option<String> {
        let Recipients::Age(recipients) = &self.recipients else { return None };
        let rule = Node::map([("age", Node::string(recipients.join(",")))]);
        Some(yaml::print(&[Node::map([("creation_rules", Node::seq([rule]))])], 2))
    }

    pub(super) fn from_config(config: &Path, path: &Path) -> Result<Option<Self>, Diagnostic> {
        let documents = yaml::parse(&talforge_fs::read(config)?)?;
        let config = resolve(config);
        let relative = config.parent().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
        let rules = documents.first().and_then(|document| document.get("creation_rules"));
        for rule in rules.map(Node::items).unwrap_or_default() {
            if !fits(rule, &relative.to_string_lossy())? {
                continue;
            }
            let recipients = match age_recipients(rule) {
                Some(recipients) if recipients.is_empty() => return Ok(None),
                Some(recipients) => Recipients::Age(recipients),
                None => Recipients::Program { config: Some(config), path: path.to_owned() },
            };
            let mac_only_encrypted = rule.get("mac_only_encrypted").and_then(Node::as_bool).unwrap_or(false);
            return Ok(Some(Self { recipients, scope: Scope::read(rule)?, mac_only_encrypted }));
        }
        Ok(None)
    }

    /// The same recipients, with no value left in clear.
    pub fn everything(&self) -> Self {
        Self::new(self.recipients.clone())
    }

    /// The same recipients, for the values under a comment that holds `marker`. The rest can be edited without `sops`.
    pub fn marked(&self, marker: &str) -> Self {
        Self { recipients: self.recipients.clone(), scope: Scope::marked(marker), mac_only_encrypted: true }
    }

    /// Says where the file lies, in case `sops` has to look up its keys in `.sops.yaml`.
    pub fn at(mut self, file: &Path) -> Self {
        if let Recipients::Program { config, path } = &mut self.recipients {
            *path = resolve(file);
            *config = path.ancestors().map(|folder| folder.join(".sops.yaml")).find(|file| file.is_file());
        }
        self
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule").field("scope", &self.scope).finish_non_exhaustive()
    }
}

/// The absolute path with no `..`, of a file that need not exist.
fn resolve(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let through = |folder: &Path| Some(folder.canonicalize().ok()?.join(absolute.strip_prefix(folder).ok()?));
    absolute.ancestors().skip(1).find_map(through).unwrap_or(absolute)
}

fn fits(rule: &Node, path: &str) -> Result<bool, Diagnostic> {
    let Some(pattern) = rule.get("path_regex") else { return Ok(true) };
    let invalid =
        |_| Diagnostic::error(Code::SOPS_SETTINGS, "`path_regex` is not a regular expression").at(&pattern.location);
    Ok(Regex::new(pattern.text().unwrap_or_default()).map_err(invalid)?.is_match(path))
}

/// None if the rule has keys that need `sops`.
fn age_recipients(rule: &Node) -> Option<Vec<String>> {
    let group = match rule.get("key_groups").map(Node::items) {
        None | Some([]) => rule,
        Some([group]) => group,
        Some(_) => return None,
    };
    let is_filled = |node: &Node| !node.items().is_empty() || node.text().is_some_and(|text| !text.is_empty());
    let has_others = OTHER_KEY_FIELDS.iter().filter_map(|name| group.get(name)).any(is_filled);
    let lists = group.get("age").into_iter().flat_map(|age| std::iter::once(age).chain(age.items()));
    let recipients: Vec<_> = lists.filter_map(Node::text).flat_map(split).collect();
    let needs_sops = has_others || recipients.iter().any(|recipient| keys::is_foreign(recipient));
    if needs_sops { None } else { Some(recipients) }
}

fn split(list: &str) -> impl Iterator<Item = String> {
    list.split(',').map(str::trim).filter(|recipient| !recipient.is_empty()).map(str::to_owned)
}
