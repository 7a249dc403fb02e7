//! Who can open a file, in the two forms that SOPS has for that: a rule's, and a `sops` block's.

use std::env;

use talforge_config::yaml::Node;

use super::cipher::DataKey;
use super::keys;

/// The variables that take the place of a rule's keys, with the field that each stands for.
pub const VARIABLES: [(&str, &str); 7] = [
    ("SOPS_AGE_RECIPIENTS", "age"),
    ("SOPS_PGP_FP", "pgp"),
    ("SOPS_KMS_ARN", "kms"),
    ("SOPS_GCP_KMS_IDS", "gcp_kms"),
    ("SOPS_HUAWEICLOUD_KMS_IDS", "hckms"),
    ("SOPS_AZURE_KEYVAULT_URLS", "azure_keyvault"),
    ("SOPS_VAULT_URIS", "hc_vault_transit_uri"),
];

/// Fields of a rule or of a `sops` block.
pub type Fields = Vec<(String, Node)>;

#[derive(Clone)]
pub enum Recipients {
    /// Age public keys, among which may be SSH and plugin keys.
    Age(Vec<String>),
    /// Those of a file that was opened. Reusing its data key keeps also the ones that are not age keys.
    Opened { key: DataKey, entries: Fields },
    /// The fields of a rule that names other keys, for `sops`.
    Program(Fields),
}

impl Recipients {
    /// None if no variable names a key.
    pub fn from_environment() -> Option<Self> {
        let list = |variable| Node::seq(split(&env::var(variable).unwrap_or_default()).map(Node::string));
        let fields = VARIABLES.map(|(variable, field)| (field, list(variable)));
        Self::of_rule(&Node::map(fields.into_iter().filter(|(_, list)| !list.items().is_empty())))
    }

    /// None if it names no key.
    pub fn of_rule(rule: &Node) -> Option<Self> {
        let groups = rule.get("key_groups").map(Node::items).unwrap_or_default();
        let group = groups.first().unwrap_or(rule);
        let is_filled = |node: &Node| !node.items().is_empty() || node.text().is_some_and(|text| !text.is_empty());
        let others = VARIABLES[1..].iter().map(|(_, field)| *field).chain(["hc_vault", "merge"]);
        if groups.len() > 1 || others.filter_map(|name| group.get(name)).any(is_filled) {
            let names = VARIABLES.iter().map(|(_, field)| *field);
            let names = names.chain(["aws_profile", "key_groups", "shamir_threshold"]);
            return Some(Self::Program(copy(rule, names.map(|name| (name, name)))));
        }
        let lists = group.get("age").into_iter().flat_map(|age| std::iter::once(age).chain(age.items()));
        let recipients: Vec<_> = lists.filter_map(Node::text).flat_map(split).collect();
        (!recipients.is_empty()).then_some(Self::Age(recipients))
    }

    /// The keys of a `sops` block, for a new data key.
    pub fn of_block(entries: &Fields) -> Self {
        let block = Node::map(entries.clone());
        let group = |group: &Node| {
            let field = |kind: &Kind| (kind.in_rule, Node::seq(kind.keys_in(group).iter().map(kind.to_rule)));
            Node::map(KINDS.iter().filter(|kind| !kind.keys_in(group).is_empty()).map(field))
        };
        let mut fields = copy(&block, [("shamir_threshold", "shamir_threshold")]);
        fields.push(("key_groups".to_owned(), Node::seq(groups(&block).iter().map(group))));
        Self::of_rule(&Node::map(fields)).unwrap_or(Self::Age(Vec::new()))
    }

    /// The fields of a rule that gives these recipients.
    pub fn to_rule(&self) -> Fields {
        match self {
            Self::Age(recipients) => vec![("age".to_owned(), Node::string(recipients.join(",")))],
            Self::Opened { entries, .. } => Self::of_block(entries).to_rule(),
            Self::Program(fields) => fields.clone(),
        }
    }

    pub fn need_sops(&self) -> bool {
        match self {
            Self::Age(recipients) => recipients.iter().any(|recipient| keys::is_foreign(recipient)),
            Self::Opened { .. } => false,
            Self::Program(_) => true,
        }
    }

    /// Whether one of [`names`] is among them.
    pub fn has(&self, name: &str) -> bool {
        // A rule has several spellings for a key, and each holds its name. A fingerprint may have spaces.
        let compact = |text: &str| text.replace(' ', "").to_lowercase();
        compact(&Node::map(self.to_rule()).to_json().to_string()).contains(&compact(name))
    }
}

/// What people call each key of a `sops` block.
pub fn names(entries: &Fields) -> Vec<String> {
    let block = Node::map(entries.clone());
    let of_group = |group| KINDS.iter().flat_map(move |kind| kind.keys_in(group).iter().map(kind.name));
    groups(&block).iter().flat_map(of_group).collect()
}

/// One kind of key.
struct Kind {
    in_block: &'static str,
    /// In a rule's key group.
    in_rule: &'static str,
    name: fn(&Node) -> String,
    to_rule: fn(&Node) -> Node,
}

impl Kind {
    fn keys_in<'a>(&self, group: &'a Node) -> &'a [Node] {
        group.get(self.in_block).map(Node::items).unwrap_or_default()
    }
}

const KINDS: [Kind; 7] = [
    Kind {
        in_block: "age",
        in_rule: "age",
        name: |key| text(key, "recipient"),
        to_rule: |key| Node::string(text(key, "recipient")),
    },
    Kind { in_block: "pgp", in_rule: "pgp", name: |key| text(key, "fp"), to_rule: |key| Node::string(text(key, "fp")) },
    Kind {
        in_block: "kms",
        in_rule: "kms",
        name: |key| text(key, "arn"),
        to_rule: |key| Node::map(copy(key, ["arn", "role", "context", "aws_profile"].map(|name| (name, name)))),
    },
    Kind {
        in_block: "gcp_kms",
        in_rule: "gcp_kms",
        name: |key| text(key, "resource_id"),
        to_rule: |key| Node::map(copy(key, [("resource_id", "resource_id")])),
    },
    Kind {
        in_block: "hckms",
        in_rule: "hckms",
        name: |key| text(key, "key_id"),
        to_rule: |key| Node::map(copy(key, [("key_id", "key_id")])),
    },
    Kind {
        in_block: "azure_kv",
        in_rule: "azure_keyvault",
        name: |key| format!("{}/keys/{}", text(key, "vault_url"), text(key, "name")),
        to_rule: |key| Node::map(copy(key, [("vault_url", "vaultUrl"), ("name", "key"), ("version", "version")])),
    },
    Kind { in_block: "hc_vault", in_rule: "hc_vault", name: vault_uri, to_rule: |key| Node::string(vault_uri(key)) },
];

fn vault_uri(key: &Node) -> String {
    format!("{}/v1/{}/keys/{}", text(key, "vault_address"), text(key, "engine_path"), text(key, "key_name"))
}

/// A block with one group has its keys at the top.
fn groups(block: &Node) -> &[Node] {
    block.get("key_groups").map_or(std::slice::from_ref(block), Node::items)
}

fn text(key: &Node, field: &str) -> String {
    key.get(field).and_then(Node::text).unwrap_or_default().to_owned()
}

/// Those fields that `map` has, each under its second name.
fn copy<'a>(map: &Node, names: impl IntoIterator<Item = (&'a str, &'a str)>) -> Fields {
    names.into_iter().filter_map(|(from, to)| Some((to.to_owned(), map.get(from)?.clone()))).collect()
}

fn split(list: &str) -> impl Iterator<Item = String> {
    list.split(',').map(str::trim).filter(|recipient| !recipient.is_empty()).map(str::to_owned)
}
