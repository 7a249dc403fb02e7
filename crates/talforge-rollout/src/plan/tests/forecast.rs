//! Holds what `diff` foretells against the plan for a cluster that runs the earlier project.

use std::collections::BTreeSet;

use talforge_project::Selection;

use super::{CUSTOM, apply};
use crate::Permission;
use crate::plan::{Action, Method};
use crate::tests::fixture::running;
use crate::tests::lab::{Draft, transcript};

const FOUR: &str = "cp-1 cp-2 cp-3 w-1";
const ENV: &str = "machine: {env: {A: b}}";

type Edit = fn(&mut Draft) -> &mut Draft;

/// Gives the consent words that both agree on, or `refused`.
#[track_caller]
fn agreed(mut draft: Draft, edit: Edit) -> String {
    let (past, seen) = (draft.project(), running(&draft));
    let plan = apply(edit(&mut draft), &seen);
    let forecast = draft.project().compare_with(&past, &Selection::default()).unwrap().apply;
    let both = format!("{}\n{}", transcript(&plan), serde_json::json!(forecast));
    assert_eq!(forecast.refused, !plan.refusals.is_empty(), "{both}");
    if forecast.refused {
        return "refused".to_owned();
    }
    assert_eq!(forecast.allow, plan.allow, "{both}");
    let rebooting: BTreeSet<_> = plan.steps().filter(|step| step.reboots).map(|step| &step.node).collect();
    assert_eq!(BTreeSet::from_iter(&forecast.reboots), rebooting, "{both}");

    let foretells = |words: &str| forecast.steps.iter().any(|step| step.message.contains(words));
    let tries = plan.steps().any(|step| matches!(step.action, Action::Configure { method: Method::Try, .. }));
    let syncs = plan.steps().any(|step| matches!(step.action, Action::SyncManifests));
    assert_eq!((foretells("try mode"), foretells("sync the")), (tries, syncs), "{both}");
    for step in plan.steps() {
        match &step.action {
            Action::Upgrade { to, .. } => assert!(foretells(&to.to_string()), "{both}"),
            Action::UpgradeComponent { to, .. } => assert!(foretells(&to.to_string()), "{both}"),
            _ => {}
        }
    }
    Permission::list(plan.allow)
}

#[test]
fn config_changes_in_both_layouts() {
    const KEYS: &str = "machine: {systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}}";
    let cases: [(Edit, &str); 10] = [
        (|draft| draft, ""),
        (|draft| draft.fragment("all/a", "machine: {certSANs: [a.example]}"), ""),
        (
            |draft| {
                draft.fragment("all/a", "{apiVersion: v1alpha1, kind: EthernetConfig, name: eth0, rings: {rx: 64}}")
            },
            "",
        ),
        (|draft| draft.fragment("worker/a", ENV), "reboot"),
        (|draft| draft.fragment("controlplane/a", "cluster: {etcd: {advertisedSubnets: [127.0.0.0/8]}}"), "reboot"),
        (|draft| draft.set("endpoint", "https://localhost:1"), "disrupt"),
        (|draft| draft.set_on("w-1", "hostname", "other"), "rename"),
        (|draft| draft.fragment("all/a", KEYS), "refused"),
        (|draft| draft.set_on("w-1", "secureboot", true), "refused"),
        (|draft| draft.set_on("w-1", "schematic", CUSTOM), "upgrade"),
    ];
    for talos in ["v1.11.6", "v1.14.1"] {
        for (index, (edit, words)) in cases.into_iter().enumerate() {
            assert_eq!(agreed(Draft::new(FOUR, talos, "v1.34.1"), edit), words, "case {index} on {talos}");
        }
    }
}

#[test]
fn releases_and_keys() {
    const KEY: &str = "cluster: {secretboxEncryptionSecret: bm90IHRoZSBrZXkgdGhhdCBldGNkIHdhcyBmZWQgYnk=}";
    let cases: [(&str, Edit, &str); 12] = [
        ("v1.13.2", |draft| draft.set("talos", "v1.13.9"), "upgrade"),
        // Two minors of etcd, which only a direct upgrade would skip.
        ("v1.10.9", |draft| draft.set("talos", "v1.14.1"), "upgrade"),
        ("v1.13.9", |draft| draft.set("talos", "v1.11.6"), "downgrade"),
        ("v1.14.1", |draft| draft.set("talos", "v1.13.9"), "refused"),
        ("v1.13.9", |draft| draft.set("talos", "v1.14.1").set("image", false), "refused"),
        ("v1.13.9", |draft| draft.set("image", "mirror.example/installer"), ""),
        ("v1.13.9", |draft| draft.set("kubernetes", "v1.36.3"), "upgrade"),
        ("v1.13.9", |draft| draft.set("kubernetes", "v1.33.1"), "downgrade"),
        ("v1.13.9", |draft| draft.set("kubernetes", "v1.32.4"), "refused"),
        ("v1.13.9", |draft| draft.set_on("w-1", "kubernetes", "v1.32.4"), "downgrade"),
        ("v1.13.9", |draft| draft.fragment("controlplane/a", KEY), "drop-key"),
        ("v1.13.9", |draft| draft.set("talos", "v1.14.1").set("contract", "v1.14"), "reboot,upgrade"),
    ];
    for (index, (talos, edit, words)) in cases.into_iter().enumerate() {
        let mut draft = Draft::new(FOUR, talos, "v1.33.4");
        draft.set("contract", "v1.10");
        assert_eq!(agreed(draft, edit), words, "case {index}");
    }
}

#[test]
fn small_clusters_and_a_schematic_that_is_no_longer_named() {
    let of = |nodes| Draft::new(nodes, "v1.13.9", "v1.34.1");
    assert_eq!(agreed(of("cp-1"), |draft| draft.fragment("all/a", ENV)), "reboot");
    assert_eq!(agreed(of("cp-1 cp-2 w-1"), |draft| draft.fragment("all/a", ENV)), "refused");
    assert_eq!(agreed(of("cp-1 cp-2 w-1"), |draft| draft.fragment("worker/a", ENV)), "reboot");
    let custom = || of("cp-1").set("schematic", CUSTOM).clone();
    assert_eq!(agreed(custom(), |draft| draft.unset("schematic")), "");
    assert_eq!(agreed(custom(), |draft| draft.unset("schematic").set("talos", "v1.14.1")), "refused");
}
