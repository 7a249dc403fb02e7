//! Follows the fields of every registered kind and writes their shapes, each before its first use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use talforge_config::Version;

use super::syntax::{Field, Package, Type};
use super::{MODULE, decisions, enums, hooks};

/// The pack's text. `crates/talforge-config/src/pack/parse.rs` describes the format.
pub fn extract(root: &Path, release: &Version) -> Result<String> {
    let mut extractor = Extractor { root, ..Extractor::default() };
    let mut kinds = BTreeMap::new();
    let mut folders = vec!["config/types".to_owned()];
    while let Some(folder) = folders.pop() {
        kinds.extend(extractor.kinds(&format!("{MODULE}/{folder}"))?);
        let entries = fs_err::read_dir(root.join(&folder))?.collect::<Result<Vec<_>, _>>()?;
        let inner = entries.iter().filter(|entry| entry.path().is_dir() && entry.file_name() != "testdata");
        folders.extend(inner.map(|entry| format!("{folder}/{}", entry.file_name().display())));
        folders.sort();
    }
    extractor.hooks.check()?;
    extractor.check_secrets()?;
    let kinds = kind_lines(&kinds, release)?;
    Ok(format!("# Made by `cargo xtask pack`. Do not edit.\nrelease {release}\n{}{kinds}", extractor.text))
}

/// The `kind` lines, sorted by name as `Pack::kind` needs them. Names every unclassified kind at once.
fn kind_lines(kinds: &BTreeMap<String, String>, release: &Version) -> Result<String> {
    let (mut lines, mut unclassified) = (String::new(), Vec::new());
    for (kind, rest) in kinds {
        match decisions::effect(kind, release) {
            Some(effect) => lines += &format!("kind {kind} {rest} effect={effect}\n"),
            None => unclassified.push(kind.as_str()),
        }
    }
    ensure!(
        unclassified.is_empty(),
        "nobody has classified these kinds. Find out whether each can cut a node off the network or changes the \
         bootstrap manifests, and add it to `effect` in xtask/src/pack/decisions.rs:\n{}",
        unclassified.join("\n")
    );
    Ok(lines)
}

/// Stops at whatever it has no rule for: a guess would give a pack that merges or prints wrongly in silence.
struct Extractor<'a> {
    root: &'a Path,
    packages: BTreeMap<String, Rc<Package>>,
    /// The import path behind each name that is already written.
    written: BTreeMap<String, String>,
    hooks: hooks::Met,
    secret_fields: BTreeSet<String>,
    text: String,
}

impl Default for Extractor<'_> {
    fn default() -> Self {
        let (packages, written, hooks, secret_fields, text) = Default::default();
        Self { root: Path::new(""), packages, written, hooks, secret_fields, text }
    }
}

fn qualified(path: &str, name: &str) -> String {
    format!("{}.{name}", path.rsplit('/').next().unwrap_or_default().trim_end_matches("-go"))
}

impl Extractor<'_> {
    /// Empty for a package of another module.
    fn package(&mut self, path: &str) -> Result<Rc<Package>> {
        let Some(relative) = path.strip_prefix(MODULE) else { return Ok(Rc::default()) };
        if !self.packages.contains_key(path) {
            let package = Package::read(&self.root.join(relative.trim_start_matches('/')), path)?;
            self.packages.insert(path.to_owned(), Rc::new(package));
        }
        Ok(Rc::clone(&self.packages[path]))
    }

    /// The kinds that a package registers in its `init` functions, each with the middle of its line in the pack.
    fn kinds(&mut self, path: &str) -> Result<BTreeMap<String, String>> {
        let package = self.package(path)?;
        let registration = Regex::new(r"\. Register \( (\S+) , func .*? & (\w+) \{ \}")?;
        let mut registered = BTreeMap::new();
        for (_, code) in package.functions.iter().filter(|(name, _)| name == "init") {
            let found: Vec<_> = registration.captures_iter(code).map(|captures| captures.extract().1).collect();
            ensure!(found.len() == code.matches(". Register (").count(), "cannot read the registration in {code}");
            for [kind, name] in found {
                registered.insert(package.values.get(kind).map_or(kind, String::as_str).trim_matches('"'), name);
            }
        }
        let mut kinds = BTreeMap::new();
        for (kind, name) in registered {
            let shape = self.named(path, name).with_context(|| format!("in kind {kind}"))?;
            let methods = package.methods.get(name).cloned().unwrap_or_default();
            let named = if methods.contains_key("Name") { " named" } else { "" };
            let namespace = methods.get("ConflictsWithKinds").map(|code| namespace(code)).transpose()?;
            kinds.insert(kind.to_owned(), format!("{shape}{named}{}", namespace.unwrap_or_default()));
        }
        Ok(kinds)
    }

    fn shape(&mut self, kind: &Type) -> Result<String> {
        Ok(match kind {
            Type::Named(path, name) if path.is_empty() => name.clone(),
            Type::Named(path, name) => self.named(path, name)?,
            Type::Pointer(target) => format!("*{}", self.shape(target)?),
            Type::Slice(item) => format!("[]{}", self.shape(item)?),
            Type::Map(key, value) if self.shape(key)? == "string" => format!("{{}}{}", self.shape(value)?),
            Type::Other(text) => bail!("no rule for type {text}"),
            _ => bail!("no rule for type {kind:?}"),
        })
    }

    /// How a pack refers to a named Go type. Writes the definition first if it needs one and has none yet.
    fn named(&mut self, path: &str, name: &str) -> Result<String> {
        let package = self.package(path)?;
        if let Some(target) = package.aliases.get(name) {
            return self.shape(target);
        }
        let full = qualified(path, name);
        if let Some(earlier) = self.written.get(&full) {
            ensure!(earlier == path, "{earlier} and {path} both have a {full}");
            return Ok(full);
        }
        let methods = package.methods.get(name).cloned().unwrap_or_default();
        let has_hooks = methods.keys().any(|method| hooks::is_hook(method));
        let generated = enums::read(&package, name)?;
        // A generated enum's methods only look up its tables, and need no review.
        if generated.is_none() || decisions::definition(&full).is_some() {
            self.hooks.add(&full, &methods);
        }
        if let Some((part, methods)) = decisions::part(name).and_then(|part| package.methods.get_key_value(part)) {
            self.hooks.add(&qualified(path, part), methods);
        }
        if let Some(codec) = decisions::codec(&full) {
            return Ok(codec.to_owned());
        }

        // A type of the module that has lost its hooks is as plain as it looks.
        let definition = decisions::definition(&full).filter(|_| has_hooks || !package.types.contains_key(name));
        let (keyword, rest) = match (definition, generated, package.types.get(name)) {
            (Some((keyword, rest)), ..) => (keyword, rest.to_owned()),
            (_, Some(found), _) if methods.contains_key("UnmarshalText") => {
                let case = if found.is_case_sensitive { " exact" } else { "" };
                ("enum", format!("{case} zero={} {}", found.zero, found.names.join(" ")))
            }
            (.., Some(Type::Struct(fields))) => {
                ensure!(methods.keys().all(|name| name == "IsZero" || !hooks::is_hook(name)), "{full} needs a codec");
                let zero = methods.get("IsZero").map(|code| self.zero_rule(code, fields)).transpose()?;
                ("struct", zero.unwrap_or_default() + &self.fields(&full, fields).context(full.clone())?)
            }
            (.., Some(Type::Slice(item))) if has_hooks => {
                let rule = decisions::list_rule(&full).with_context(|| format!("{full} needs a list rule"))?;
                return Ok(format!("[{rule}]{}", self.shape(item)?));
            }
            (.., Some(underlying)) if !has_hooks => return self.shape(underlying),
            _ => bail!("{full} needs an entry in xtask/src/pack/decisions.rs"),
        };
        self.text += &format!("{keyword} {full}{rest}\n");
        self.written.insert(full.clone(), path.to_owned());
        Ok(full)
    }

    /// One line for each field. Those that go-yaml treats in a way that no pack can express stop the extraction.
    fn fields(&mut self, owner: &str, fields: &[Field]) -> Result<String> {
        let mut lines = String::new();
        for field in fields {
            let (name, options) = (field.yaml_name(), field.tag("yaml"));
            ensure!(
                field.name.starts_with(char::is_uppercase) && name != "-",
                "hidden field {} needs a rule",
                field.name
            );
            ensure!(
                !options.contains(&"flow") && field.is_embedded == options.contains(&"inline"),
                "{name} needs a rule"
            );
            let shape = self.shape(&field.kind).with_context(|| format!("in field {name}"))?;
            if field.is_embedded {
                lines += &format!("\n  ... {shape}");
                continue;
            }
            let is_secret = decisions::is_secret(owner, &name) && shape.ends_with("string");
            if is_secret {
                self.secret_fields.insert(field.name.clone());
            }
            let flags = [
                (options.contains(&"omitempty"), " omitempty"),
                (field.tag("merge").contains(&"replace"), " replace"),
                (is_secret, " secret"),
            ];
            lines += &format!("\n  {name} {shape}");
            lines.extend(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| *flag));
        }
        Ok(lines)
    }

    /// An `IsZero` that looks at some fields only hides the others: the rule lists the paths that it looks at.
    fn zero_rule(&mut self, code: &str, fields: &[Field]) -> Result<String> {
        let receiver = code.split(' ').nth(2).unwrap_or_default();
        let selector = Regex::new(&format!(r" {receiver}((?: \. \w+)+)"))?;
        let mut paths = Vec::new();
        for captures in selector.captures_iter(code) {
            let (mut fields, mut path) = (fields.to_vec(), Vec::new());
            for name in captures[1].split(" . ").filter(|name| !["", "IsZero"].contains(name)) {
                let field =
                    fields.iter().find(|field| field.name == name).with_context(|| format!("no field {name}"))?;
                path.push(field.yaml_name());
                if let Type::Named(package, name) = field.kind.clone()
                    && let Some(Type::Struct(inner)) = self.package(&package)?.types.get(&name)
                {
                    fields.clone_from(inner);
                }
            }
            paths.push(path.join("."));
        }
        Ok(format!(" zero-without={}", paths.join(",")))
    }

    /// Every field that Talos redacts must be a secret of ours.
    fn check_secrets(&self) -> Result<()> {
        let assignment = Regex::new(r"\. (\w+) = ")?;
        let methods = self.packages.values().flat_map(|package| package.methods.values());
        for code in methods.filter_map(|methods| methods.get("Redact")) {
            for (_, [field]) in assignment.captures_iter(code).map(|captures| captures.extract()) {
                let is_known = self.secret_fields.contains(field) || decisions::REDACTED_ELSEWHERE.contains(&field);
                ensure!(is_known, "Talos redacts {field}; add it to `is_secret` in xtask/src/pack/decisions.rs");
            }
        }
        Ok(())
    }
}

/// Kinds that may not share a name with each other belong to one namespace.
fn namespace(code: &str) -> Result<&'static str> {
    const NAMESPACES: [(&str, &str); 3] = [
        ("conflictingLinkKinds", " namespace=link"),
        ("VIPKind }", " namespace=VIP"),
        ("VolumeConfigKind }", " namespace=volume"),
    ];
    let found = NAMESPACES.iter().find(|(mark, _)| code.contains(mark));
    found.map(|&(_, namespace)| namespace).with_context(|| format!("no namespace for {code}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pack of a module that registers this one kind.
    fn extract_kind(kind: &str) -> Result<String> {
        let root = tempfile::tempdir()?;
        let source = r#"package types

func init() {
    registry.Register("KIND", func(version string) config.Document { return &Example{} })
}

type Example struct {
    Size int `yaml:"size"`
}
"#;
        fs_err::create_dir_all(root.path().join("config/types"))?;
        fs_err::write(root.path().join("config/types/example.go"), source.replace("KIND", kind))?;
        extract(root.path(), &Version::new(1, 15, 0))
    }

    #[test]
    fn a_kind_that_nobody_has_classified_stops_the_extraction() {
        assert!(extract_kind("LinkConfig").unwrap().ends_with("\nkind LinkConfig types.Example effect=cuts-off\n"));
        let error = extract_kind("TunnelConfig").unwrap_err().to_string();
        assert!(error.ends_with("add it to `effect` in xtask/src/pack/decisions.rs:\nTunnelConfig"), "{error}");
    }
}
