//! The `sops` block of an encrypted file.

use talforge_config::yaml::Node;
use talforge_config::{Code, Diagnostic, Location, go};

use super::scope::Scope;

pub const KEY: &str = "sops";
/// The SOPS release whose format is written.
const FORMAT_VERSION: &str = "3.10.2";
/// The entries that hold the data key, once for each recipient.
const KEY_FIELDS: [&str; 9] =
    ["shamir_threshold", "key_groups", "kms", "gcp_kms", "hckms", "azure_kv", "hc_vault", "age", "pgp"];

pub struct Metadata {
    pub location: Location,
    pub key_entries: Vec<(String, Node)>,
    pub last_modified: String,
    pub mac: String,
    pub mac_only_encrypted: bool,
    pub scope: Scope,
}

/// The data key, encrypted to one age recipient.
pub struct AgeEntry<'a> {
    pub recipient: &'a str,
    pub armored: &'a str,
}

impl Metadata {
    pub fn read(block: &Node) -> Result<Self, Diagnostic> {
        let text = |name: &str| {
            let missing = || Diagnostic::error(Code::SOPS_INVALID, format!("the `sops` block has no `{name}`"));
            block.get(name).and_then(Node::text).map(str::to_owned).ok_or_else(|| missing().at(&block.location))
        };
        let is_filled = |node: &&Node| !node.items().is_empty() || node.as_int().is_some();
        let entry = |name: &&str| Some(((*name).to_owned(), block.get(name).filter(is_filled)?.clone()));
        Ok(Self {
            location: block.location.clone(),
            key_entries: KEY_FIELDS.iter().filter_map(entry).collect(),
            // The MAC is bound to the time as Go writes it, however the file spells it.
            last_modified: text("lastmodified").map(|time| go::time::timestamp(&time).unwrap_or(time))?,
            mac: text("mac")?,
            mac_only_encrypted: block.get("mac_only_encrypted").and_then(Node::as_bool).unwrap_or(false),
            scope: Scope::read(block)?,
        })
    }

    pub fn to_node(&self) -> Node {
        let mut entries = self.key_entries.clone();
        let mut add = |name: &str, value| entries.push((name.to_owned(), value));
        add("lastmodified", Node::string(&self.last_modified));
        add("mac", Node::string(&self.mac));
        let (name, value) = self.scope.setting();
        add(&name, Node::string(value));
        if self.mac_only_encrypted {
            add("mac_only_encrypted", Node::bool(true));
        }
        add("version", Node::string(FORMAT_VERSION));
        Node::map(entries).at(&Location::generated())
    }

    pub fn age_entries(&self) -> Vec<AgeEntry<'_>> {
        let lists = self.key_entries.iter().filter(|(name, _)| name == "age");
        let entries = lists.flat_map(|(_, list)| list.items());
        entries
            .filter_map(|entry| {
                Some(AgeEntry { recipient: entry.get("recipient")?.text()?, armored: entry.get("enc")?.text()? })
            })
            .collect()
    }

    /// Whether it also has KMS, PGP or Vault keys, or several key groups.
    pub fn has_other_keys(&self) -> bool {
        self.key_entries.iter().any(|(name, list)| name != "age" && list.is_seq())
    }
}
