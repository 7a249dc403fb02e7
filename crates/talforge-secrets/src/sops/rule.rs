//! Whom a file is encrypted for, and how much of it.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use talforge_config::yaml::{self, Comments, Node};
use talforge_config::{Code, Diagnostic};

use super::keys::Keys;
use super::pattern::Pattern;
use super::recipients::Recipients;
use super::scope::Scope;

/// The recipients of a file, and which of its values are encrypted. It may hold a data key, which `Debug` leaves out.
#[derive(Clone)]
pub struct Rule {
    pub(super) recipients: Recipients,
    pub(super) scope: Scope,
    pub(super) mac_only_encrypted: bool,
}

impl Rule {
    /// Encrypts every value, for these age public keys.
    pub fn age(recipients: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Recipients::Age(recipients.into_iter().map(Into::into).collect()))
    }

    pub(super) fn new(recipients: Recipients) -> Self {
        Self { recipients, scope: Scope::default(), mac_only_encrypted: false }
    }

    /// What `sops` would use for a new file: the first fitting rule of the nearest `.sops.yaml`, with those of
    /// `SOPS_AGE_RECIPIENTS`, `SOPS_PGP_FP` and their like in place of its keys. None if neither names a key.
    pub fn for_path(path: &Path) -> Result<Option<Self>, Diagnostic> {
        Self::with_recipients(path, Recipients::from_environment())
    }

    /// The file's rule, with `given` in place of its keys.
    pub(super) fn with_recipients(path: &Path, given: Option<Recipients>) -> Result<Option<Self>, Diagnostic> {
        let path = resolve(path);
        match config_for(&path) {
            Some(config) => Self::from_config(&config, &path, given),
            None => Ok(given.map(Self::new)),
        }
    }

    /// [`Self::for_path`], or else the user's own age keys. Those never stand in for a rule that a team's `.sops.yaml`
    /// lacks, since the file would be for one person only.
    pub fn find(path: &Path, keys: &Keys) -> Result<Option<Self>, Diagnostic> {
        if let Some(rule) = Self::for_path(path)? {
            return Ok(Some(rule));
        }
        let own = keys.recipients();
        if own.is_empty() {
            return Ok(None);
        }
        let rules = config_for(&resolve(path)).map(|config| creation_rules(&config)).transpose()?.flatten();
        match rules {
            None => Ok(Some(Self::age(own))),
            Some(rules) => {
                Err(Diagnostic::error(Code::SOPS_SETTINGS, format!("no rule names keys for {}", path.display()))
                    .at(&rules.location)
                    .help("add a rule for it here, or give `--age RECIPIENT`"))
            }
        }
    }

    /// A `.sops.yaml` that gives every file these recipients. None unless they are age keys that were named.
    pub fn to_config(&self) -> Option<String> {
        let Recipients::Age(recipients) = &self.recipients else { return None };
        let rule = Node::map([("age", Node::string(recipients.join(",")))]);
        Some(yaml::print(&[Node::map([("creation_rules", Node::seq([rule]))])], 2))
    }

    /// A `.sops.yaml` that has `sops` follow this rule for any file. It holds no secret.
    pub(super) fn to_full_config(&self) -> String {
        let mut rule = self.recipients.to_rule();
        let (setting, value) = self.scope.setting();
        rule.push((setting, Node::string(value)));
        rule.push(("mac_only_encrypted".to_owned(), Node::bool(self.mac_only_encrypted)));
        Comments::default().print(&[Node::map([("creation_rules", Node::seq([Node::map(rule)]))])])
    }

    pub(super) fn from_config(
        config: &Path,
        path: &Path,
        given: Option<Recipients>,
    ) -> Result<Option<Self>, Diagnostic> {
        let rules = creation_rules(config)?;
        let config = resolve(config);
        let relative = config.parent().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
        for rule in rules.iter().flat_map(Node::items) {
            // On Windows, SOPS matches only the backslashes. A rule that was written elsewhere must not be passed over.
            if !fits(rule, &relative.to_string_lossy())? && !fits(rule, &talforge_fs::with_slashes(relative))? {
                continue;
            }
            let Some(recipients) = given.or_else(|| Recipients::of_rule(rule)) else { return Ok(None) };
            let mac_only_encrypted = rule.get("mac_only_encrypted").and_then(Node::as_bool).unwrap_or(false);
            return Ok(Some(Self { recipients, scope: Scope::read(rule)?, mac_only_encrypted }));
        }
        Ok(given.map(Self::new))
    }

    /// The same recipients, with no value left in clear.
    pub fn everything(&self) -> Self {
        Self::new(self.recipients.clone())
    }

    /// As [`Self::everything`], with a new data key. Whoever could open the file before may still know the old one.
    pub fn anew(&self) -> Self {
        match &self.recipients {
            Recipients::Opened { entries, .. } => Self::new(Recipients::of_block(entries)),
            _ => self.everything(),
        }
    }

    /// The same recipients, for the values under a comment that holds `marker`. The rest can be edited without `sops`.
    pub fn marked(&self, marker: &str) -> Self {
        Self { recipients: self.recipients.clone(), scope: Scope::marked(marker), mac_only_encrypted: true }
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

fn config_for(path: &Path) -> Option<PathBuf> {
    let nearest = || path.ancestors().skip(1).map(|folder| folder.join(".sops.yaml")).find(|file| file.is_file());
    env::var_os("SOPS_CONFIG").filter(|value| !value.is_empty()).map(PathBuf::from).or_else(nearest)
}

/// None if the file has only other settings.
fn creation_rules(config: &Path) -> Result<Option<Node>, Diagnostic> {
    let documents = yaml::parse(&talforge_fs::read(config)?)?;
    Ok(documents.first().and_then(|document| document.get("creation_rules")).filter(|rules| !rules.is_null()).cloned())
}

fn fits(rule: &Node, path: &str) -> Result<bool, Diagnostic> {
    let Some(pattern) = rule.get("path_regex") else { return Ok(true) };
    let invalid =
        || Diagnostic::error(Code::SOPS_SETTINGS, "`path_regex` is not a regular expression").at(&pattern.location);
    Ok(Pattern::new(pattern.text().unwrap_or_default()).ok_or_else(invalid)?.is_match(path))
}
