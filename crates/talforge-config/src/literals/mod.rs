//! Holds the kinds and paths that the workspace's code spells out against the packs.
//!
//! [`crate::View::get`] reads a path that does not exist as "unset", because one rule serves releases that have a field
//! and releases that do not. A typo would therefore switch a rule or a safety check off in silence.
//!
//! The tests here scan the source of every crate. The tables of rules and hazards know where their paths start, so
//! their own tests ask [`has_path`], which is stricter than the scan can be.
//!
//! The scan misses a path that `format!` builds, a single key that reaches a lookup through a variable or a function of
//! the caller's own, and a relative path whose typo is the name of another field.

mod scan;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use self::scan::{Mention, scan};
use crate::pack::Shape;
use crate::{LEGACY, Pack, Secrets};

/// Literals that only look like a kind or a path, or that no pack can know: the crate, the text and the reason.
const EXCEPTIONS: &[(&str, &str, &str)] = &[
    ("talforge", "MachineConfig", "the library's own type"),
    ("talforge-api", "KubePrismConfigs", "a type of resource"),
    ("talforge-config", "cluster.local", "the default DNS domain"),
    ("talforge-config", "siderolink.api", "a kernel argument"),
    ("talforge-config", "providers", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "io.containerd.grpc.v1.cri", "a plugin of containerd"),
    ("talforge-config", "talos.platform", "a kernel argument"),
    ("talforge-config", "command.*", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "initContainers.*", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "namespaces.*", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "nonResourceURLs.*", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "omitStages.*", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "profiles.*", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "providers.*", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "resources.*", "Kubernetes's key, in a free-form field"),
    ("talforge-config", "volumes.*", "Kubernetes's key, in a free-form field"),
    ("talforge-secrets", "providers", "Kubernetes's key, in a free-form field"),
    ("talforge-secrets", "sa.key", "a file of kubeadm"),
    ("talforge-import", "MachineConfig", "a value in talhelper's templates"),
    ("talforge-import", "AdmissionControlConfig", "a Go field in talhelper's templates"),
    ("talforge-import", "ClusterDiscoveryConfig", "a Go field in talhelper's templates"),
    ("talforge-import", "cluster.endpoint", "a variable of our templates"),
    ("talforge-import", "cluster.name", "a variable of our templates"),
];

/// Whether some release has this dotted path in this kind. `*` stands for a list's items, and `""` for the top.
pub(crate) fn has_path(kind: &str, path: &str) -> bool {
    Pack::all().filter_map(|pack| pack.kind(kind)).any(|kind| leads_somewhere(kind.shape, path))
}

/// A map takes any key, so below a free-form field every path passes.
fn leads_somewhere(from: &Shape, path: &str) -> bool {
    let step = |shape, key| match (Shape::target(shape), key) {
        (Shape::List(item, _), "*") => Some(*item),
        (Shape::List(..), _) => None,
        _ => shape.field(key).map(|(_, field)| field.shape).or(shape.element()),
    };
    path.is_empty() || path.split('.').try_fold(from, step).is_some()
}

/// Whether a struct in or below `shape` has the path. The walk ends because no type of a pack holds itself.
fn has_fields(shape: &Shape, path: &str) -> bool {
    match shape.target() {
        Shape::Struct(definition) => {
            leads_somewhere(shape, path) || definition.fields.iter().any(|field| has_fields(field.shape, path))
        }
        Shape::List(element, _) | Shape::Map(element) => has_fields(element, path),
        _ => false,
    }
}

impl Mention {
    fn is_in_a_pack(&self) -> bool {
        match self {
            Self::Kind(kind) => has_path(kind, ""),
            Self::Path { kind, path } => has_path(kind, path),
            // A path in the secrets bundle looks like one in a config.
            Self::Fields(path) if Secrets::default().parts().iter().any(|part| part.path == path) => true,
            Self::Fields(path) => Pack::all().rev().flat_map(Pack::kinds).any(|kind| has_fields(kind.shape, path)),
        }
    }

    fn text(&self) -> &str {
        match self {
            Self::Kind(text) | Self::Path { path: text, .. } | Self::Fields(text) => text,
        }
    }
}

/// Each mention in `crates/*/src` with its file, but for those in tests.
fn mentions() -> BTreeSet<(PathBuf, Mention)> {
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut pending: Vec<PathBuf> = entries(Path::new("..")).map(|member| member.join("src")).collect();
    let (mut found, mut tests) = (BTreeSet::new(), Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(entries(&path));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let scan = scan(&fs::read_to_string(&path).unwrap());
            let owns_its_folder = ["lib.rs", "main.rs", "mod.rs"].iter().any(|name| path.ends_with(name));
            let folder = if owns_its_folder { path.with_file_name("") } else { path.with_extension("") };
            tests.extend(scan.test_modules.iter().map(|name| folder.join(name)));
            found.extend(scan.mentions.into_iter().map(|mention| (path.clone(), mention)));
        }
    }
    found.retain(|(file, _)| !tests.iter().any(|module| file.with_extension("").starts_with(module)));
    found
}

#[test]
fn every_kind_and_path_in_the_source_is_in_a_pack() {
    let mentions = mentions();
    let (mut wrong, mut unused) = (Vec::new(), BTreeSet::from_iter(0..EXCEPTIONS.len()));
    for (file, mention) in mentions.iter().filter(|(_, mention)| !mention.is_in_a_pack()) {
        let excuses = |&(member, text, _): &(&str, &str, &str)| {
            file.starts_with(format!("../{member}")) && text == mention.text()
        };
        if let Some(index) = EXCEPTIONS.iter().position(excuses) {
            unused.remove(&index);
        } else {
            wrong.push(format!("{}: no pack has {mention:?}", file.display()));
        }
    }
    wrong.extend(unused.into_iter().map(|index| format!("the exception {:?} is not needed", EXCEPTIONS[index])));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    // A change in how the code is written or laid out must not leave this test with nothing to find.
    let count = |is_wanted: fn(&Mention) -> bool| mentions.iter().filter(|(_, mention)| is_wanted(mention)).count();
    let kinds = count(|mention| matches!(mention, Mention::Kind(_)));
    let paths = count(|mention| matches!(mention, Mention::Path { .. }));
    let fields = count(|mention| matches!(mention, Mention::Fields(_)));
    let crates = BTreeSet::from_iter(mentions.iter().map(|(file, _)| file.iter().nth(1))).len();
    assert!(kinds.min(paths).min(fields) >= 150 && crates >= 4, "{kinds}, {paths} and {fields} in {crates} crates");
}

#[test]
fn a_typo_is_found_wherever_the_scan_claims_to_look() {
    for (source, typo) in [
        (r#"kinds(&["HostnmaeConfig"], RULES)"#, "HostnmaeConfig"),
        (r#"config.find("HostnameConfg", "")"#, "HostnameConfg"),
        (r#"config.of_kind("Hostname")"#, "Hostname"),
        (r#"const DISK: &str = "machine.instal.disk";"#, "machine.instal.disk"),
        (r#"const DISK: &str = "machin.install.disk";"#, "machin.install.disk"),
        (r#"help("set `cluster.etcd.imge: a`")"#, "cluster.etcd.imge"),
        (r#"rule.when(|bond| bond.get("mimon").int() > 0)"#, "mimon"),
        (r#"fn members(bond: View<'_>) -> View<'_> { bond.get("linsk") }"#, "linsk"),
        (r#"fn any(link: View<'_>) { ["cidr", "adresses"].map(|field| link.get(field)); }"#, "adresses"),
        (r#"fn lists(_: View<'_>) { let lists = &["bond.interfaces", "bridge.interfacs"]; }"#, "bridge.interfacs"),
        // These are fields, but of something else.
        (r#"config.legacy().get("hostname").str()"#, "hostname"),
        (r#"config.view("KubeletConfig", "").get("hostname").str()"#, "hostname"),
        (r#"const KIND: &str = "KubeletConfig"; Place::new("machine.kubelet.image", KIND, "mtu")"#, "mtu"),
        (r#"check.legacy("machine.network.interfaces.mtu")"#, "machine.network.interfaces.mtu"),
    ] {
        let mentions = scan(source).mentions;
        let unknown = mentions.iter().filter(|mention| !mention.is_in_a_pack()).map(Mention::text);
        assert_eq!(BTreeSet::from_iter(unknown), BTreeSet::from([typo]), "{source}");
    }
}

#[test]
fn the_scan_skips_tests_and_other_maps_and_reads_on_after_them() {
    let source = r#"
        #[cfg(test)] mod tests { const A: &str = "machine.a"; }
        /// `machine.b`
        fn read(node: &Node) { node.get("c")?.get("d").is_some(); Place::legacy("persist") }
    "#;
    assert_eq!(scan(source).mentions, [Mention::Path { kind: LEGACY.to_owned(), path: "persist".to_owned() }]);
}
