//! `talforge.lock`: the digest of each asset at its first download, and the ids that factories chose.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Factory, Schematic, SchematicId, is_sha256};
use crate::yaml::{self, Node};
use crate::{Code, Diagnostic, Location, Source};

/// Any other is refused: a talforge that rewrote a file it half understood would drop pins.
const FORMAT: i64 = 1;

/// The content of the lock file. Its maps are sorted, so the same pins always print the same file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    /// By `<factory>/<computed id>`.
    schematics: BTreeMap<String, SchematicId>,
    /// By URL, without the scheme.
    assets: BTreeMap<String, Pin>,
}

/// What a file's content is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// Of the bytes as the factory served them.
    pub digest: Digest,
    /// In bytes.
    pub size: u64,
}

/// `sha256:` and 64 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Lock {
    /// It lies beside `talforge.yaml`.
    pub const FILE_NAME: &str = "talforge.lock";

    /// An empty file has no pins. Anything that is not understood is an error, since a lost pin would be trusted anew.
    pub fn parse(source: &Arc<Source>) -> Result<Self, Diagnostic> {
        let documents = yaml::parse(source)?;
        let root = match &documents[..] {
            [] => return Ok(Self::default()),
            [root] => root,
            [_, second, ..] => return Err(damaged(&second.location, "one YAML document")),
        };
        let format = root.get("format").ok_or_else(|| damaged(&root.location, "`format: 1`"))?;
        if format.as_int() != Some(FORMAT) {
            let error =
                Diagnostic::error(Code::LOCK, format!("this talforge reads only format {FORMAT} of the lock file"));
            return Err(error.at(&format.location).help("update talforge"));
        }
        let is_known = |key: &Node| matches!(key.text(), Some("format" | "schematics" | "assets"));
        if let Some((key, _)) = root.entries().iter().find(|(key, _)| !is_known(key)) {
            return Err(damaged(&key.location, "`schematics` or `assets`"));
        }
        let pin = |node: &Node| {
            let size = node.get("size")?.as_int()?.try_into().ok()?;
            Some(Pin { digest: node.get("digest")?.text()?.parse().ok()?, size })
        };
        Ok(Self {
            schematics: section(root, "schematics", "a schematic id", |node| node.text()?.parse().ok())?,
            assets: section(root, "assets", "a SHA-256 `digest` and a `size`", pin)?,
        })
    }

    /// The whole file, which [`Self::parse`] reads back.
    pub fn to_yaml(&self) -> String {
        let mut text =
            format!("# Written by talforge. Commit it: it pins what the Image Factory served.\nformat: {FORMAT}\n");
        if !self.schematics.is_empty() {
            text.push_str("schematics:\n");
            text.extend(self.schematics.iter().map(|(key, id)| format!("  {}: \"{id}\"\n", yaml::quote(key))));
        }
        if !self.assets.is_empty() {
            text.push_str("assets:\n");
            for (key, Pin { digest, size }) in &self.assets {
                text += &format!("  {}:\n    digest: {digest}\n    size: {size}\n", yaml::quote(key));
            }
        }
        text
    }

    /// The schematic under the id that this factory gave it.
    pub fn pinned(&self, factory: &Factory, schematic: Schematic) -> Schematic {
        if schematic.text().is_none() {
            return schematic;
        }
        match self.schematic(factory, &schematic.computed_id()) {
            Some(id) => schematic.with_id(id.clone()),
            None => schematic,
        }
    }

    /// The factory's id for a schematic. None if it is the computed one, or was never recorded.
    pub fn schematic(&self, factory: &Factory, computed: &SchematicId) -> Option<&SchematicId> {
        self.schematics.get(&schematic_key(factory, computed))
    }

    /// Records the factory's id, which takes an entry only if it differs.
    pub fn pin_schematic(&mut self, factory: &Factory, computed: &SchematicId, id: &SchematicId) {
        let key = schematic_key(factory, computed);
        if id == computed {
            self.schematics.remove(&key);
        } else {
            self.schematics.insert(key, id.clone());
        }
    }

    /// `key` is the URL without its scheme. None before the first download.
    pub fn asset(&self, key: &str) -> Option<&Pin> {
        self.assets.get(key)
    }

    /// Replaces an earlier pin, so the caller compares with [`Self::asset`] first.
    pub fn pin_asset(&mut self, key: &str, pin: Pin) {
        self.assets.insert(key.to_owned(), pin);
    }
}

fn schematic_key(factory: &Factory, computed: &SchematicId) -> String {
    format!("{}/{computed}", factory.registry())
}

/// Takes repeated sections and entries, as a careless git merge leaves them, unless they disagree.
fn section<T: PartialEq>(
    root: &Node,
    name: &str,
    expected: &str,
    read: impl Fn(&Node) -> Option<T>,
) -> Result<BTreeMap<String, T>, Diagnostic> {
    let mut entries = BTreeMap::new();
    for (_, map) in root.entries().iter().filter(|(key, _)| key.text() == Some(name)) {
        if !map.is_map() && !map.is_null() {
            return Err(damaged(&map.location, "a map"));
        }
        for (key, value) in map.entries() {
            let (name, value) = key.text().zip(read(value)).ok_or_else(|| damaged(&key.location, expected))?;
            if entries.get(name).is_some_and(|earlier| *earlier != value) {
                return Err(damaged(&key.location, "one pin for this name"));
            }
            entries.insert(name.to_owned(), value);
        }
    }
    Ok(entries)
}

fn damaged(location: &Location, expected: &str) -> Diagnostic {
    Diagnostic::error(Code::LOCK, format!("the lock file is damaged: expected {expected}"))
        .at(location)
        .help("restore it from git, or delete it to pin everything anew")
}

impl Digest {
    const PREFIX: &str = "sha256:";

    /// From a finished hash, not from the content.
    pub fn sha256(hash: [u8; 32]) -> Self {
        Self(format!("{}{}", Self::PREFIX, hex::encode(hash)))
    }

    /// The digits alone. They are checked on the way in, so they are safe as a file name.
    pub fn hex(&self) -> &str {
        &self.0[Self::PREFIX.len()..]
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let valid = text.strip_prefix(Self::PREFIX).is_some_and(is_sha256);
        if valid { Ok(Self(text)) } else { Err("not a SHA-256 digest") }
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Lock, String> {
        Lock::parse(&Source::new("talforge.lock", text)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_pin_holds_for_one_factory_and_survives_a_round_trip() {
        let (ours, theirs): (Factory, SchematicId) =
            ("[fd00::1]:8080".parse().unwrap(), "1".repeat(64).parse().unwrap());
        let mut lock = Lock::default();
        lock.pin_schematic(&ours, Schematic::default().id(), &theirs);
        lock.pin_asset("[fd00::1]:8080/image/a", Pin { digest: Digest::sha256([7; 32]), size: 11 << 30 });
        assert_eq!(parse(&lock.to_yaml()), Ok(lock.clone()));
        assert_eq!(lock.pinned(&ours, Schematic::default()).id(), &theirs);
        assert_eq!(lock.pinned(&Factory::default(), Schematic::default()), Schematic::default());
    }

    #[test]
    fn a_later_format_or_a_bad_pin_is_refused() {
        insta::assert_snapshot!(parse("format: 2\nother: {}").unwrap_err(), @"
        talforge.lock:1: this talforge reads only format 1 of the lock file
          help: update talforge
        ");
        insta::assert_snapshot!(parse("format: 1\nassets:\n  a: {digest: 'sha256:../..', size: 1}").unwrap_err(), @"
        talforge.lock:3: the lock file is damaged: expected a SHA-256 `digest` and a `size`
          help: restore it from git, or delete it to pin everything anew
        ");
    }
}
