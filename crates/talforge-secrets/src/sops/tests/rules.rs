//! Which rule fits, and whom it names.

use super::super::pattern::Pattern;
use super::super::recipients::{self, Recipients};
use super::*;

#[test]
fn the_first_fitting_rule_decides() {
    let folder = Folder::new("");
    let dir = folder.dir.path().canonicalize().unwrap();
    let rule = |name: &str| Rule::from_config(&dir.join(".sops.yaml"), &dir.join(name), None).unwrap().unwrap();
    assert!(matches!(rule("other/a.yaml").recipients, Recipients::Program(_)));
    assert!(matches!(rule("deep/other/a.yaml").recipients, Recipients::Age(_)));
}

/// Expressions that the regex crate refuses or reads otherwise, with a key that each matches and one that it does not.
const PATTERNS: [(&str, &str, &str); 12] = [
    (r"^[\w-.]+$", "a-b.c", "a/b"),
    (r"^\Qa.b\E+$", "a.bb", "axb"),
    (r"^[[]a$", "[a", "a"),
    (r"^a{b,c}$", "a{b,c}", "ab"),
    (r"^a{,2}b{2}$", "a{,2}bb", "abb"),
    (r"^[a&&b~~]$", "&", "c"),
    (r"^[+--]$", ",", "a"),
    (r"^[^]a-c[:digit:]]$", "d", "]"),
    (r"^\<a\_\>$", "<a_>", "a_"),
    (r"^\w\b", "aé", "é"),
    (r"^\101\x{42}\p{^Greek}$", "ABc", "ABα"),
    (r"a\B\S", "ab", "aé"),
];

#[test]
fn expressions_are_read_as_in_go() {
    for (written, fitting, other) in PATTERNS {
        let pattern = Pattern::new(written).expect(written);
        assert!(pattern.is_match(fitting) && !pattern.is_match(other), "{written}");
    }
    assert!(["[a", "a\\", "(", r"\p{"].iter().all(|written| Pattern::new(written).is_none()));
}

#[test]
#[ignore = "needs sops"]
fn real_sops_reads_expressions_alike() {
    for (written, fitting, other) in PATTERNS {
        let folder = Folder::new(&format!("encrypted_regex: '{written}'"));
        let theirs = folder.sops("encrypt", "a.yaml", &format!("'{fitting}': first\n'{other}': second\n"));
        assert!(!theirs.contains("first") && theirs.contains("second"), "{written}");
        assert_eq!(decrypt(&file(&theirs), &folder.keys).unwrap().hidden.len(), 1);
    }
}

#[test]
fn a_files_keys_become_a_rule_with_the_same_keys() {
    let block = "shamir_threshold: 2
key_groups:
- {age: [{recipient: age1a, enc: x}], pgp: [{fp: ABCD, enc: x}], hc_vault: []}
- kms: [{arn: 'arn:k', role: 'arn:r', context: {a: b}, aws_profile: p, enc: x}]
  gcp_kms: [{resource_id: projects/p, enc: x}]
  hckms: [{key_id: 'r:id', enc: x}]
  azure_kv: [{vault_url: 'https://a.invalid', name: k, version: v, enc: x}]
  hc_vault: [{vault_address: 'https://v.invalid', engine_path: e, key_name: k, enc: x}]\n";
    let block = yaml::parse(&file(block)).unwrap().remove(0);
    let entries = block.entries().iter().map(|(key, value)| (key.text().unwrap().to_owned(), value.clone())).collect();
    assert_eq!(
        recipients::names(&entries).join(" "),
        "age1a ABCD arn:k projects/p r:id https://a.invalid/keys/k https://v.invalid/v1/e/keys/k"
    );
    let expected = "creation_rules:
- key_groups:
  - {age: [age1a], pgp: [ABCD]}
  - kms: [{arn: 'arn:k', role: 'arn:r', context: {a: b}, aws_profile: p}]
    gcp_kms: [{resource_id: projects/p}]
    hckms: [{key_id: 'r:id'}]
    azure_keyvault: [{vaultUrl: 'https://a.invalid', key: k, version: v}]
    hc_vault: ['https://v.invalid/v1/e/keys/k']
  shamir_threshold: 2
  unencrypted_suffix: _unencrypted
  mac_only_encrypted: false\n";
    assert_eq!(values(&Rule::new(Recipients::of_block(&entries)).to_full_config()), values(expected));
}
