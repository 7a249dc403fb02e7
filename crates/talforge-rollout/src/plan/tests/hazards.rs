//! What the planner makes of the hazards table and of a change's effects. The table's rows have tests of their own.

use talforge_api::{EtcdData, Stage, Volume};
use talforge_config::Contract;

use super::{after_edit, apply, outline, pair};
use crate::observe::{Running, State};
use crate::tests::fixture::running;
use crate::tests::lab::{Draft, assert_says, transcript};
use crate::{Observation, Permission, Plan};

const NODE_KEY: &str = "{slot: 0, nodeID: {}}";
const STATIC_KEY: &str = "{slot: 1, static: {passphrase: example}}";

fn document(kind: &str, fields: &str) -> String {
    format!("{{apiVersion: v1alpha1, kind: {kind}, {fields}}}")
}

fn ephemeral(keys: &[&str]) -> String {
    document("VolumeConfig", &format!("name: EPHEMERAL, encryption: {{provider: luks2, keys: [{}]}}", keys.join(",")))
}

fn machine(seen: &mut Observation, index: usize) -> &mut Running {
    let State::Configured(machine) = &mut seen.nodes[index].state else { unreachable!() };
    machine
}

/// The words that a plan needs. It must not be refused.
fn words(plan: &Plan) -> String {
    assert_eq!(plan.refusals, []);
    Permission::list(plan.allow.iter().copied())
}

fn with_fragment(talos: &str, fragment: &str) -> Plan {
    let mut draft = Draft::new("cp-1", talos, "v1.34.1");
    draft.set("contract", talos.parse::<Contract>().unwrap().min(Contract::NEWEST));
    let seen = running(&draft);
    apply(draft.fragment("all/change", fragment), &seen)
}

#[test]
fn a_new_endpoint_disrupts_a_cluster_and_nothing_before_there_is_one() {
    for talos in ["v1.11.6", "v1.14.1"] {
        let mut draft = pair(talos, "v1.34.1");
        let mut seen = running(&draft);
        let plan = apply(draft.set("endpoint", "https://localhost:1"), &seen);
        assert_eq!(words(&plan), "disrupt");
        assert_says(&transcript(&plan), "the API server rejects running pods");
        assert_says(&outline(&plan), "sync the bootstrap manifests");

        (seen.etcd, seen.kubernetes) =
            (None, Err(crate::KubeError::Silent { endpoint: "https://lab".into(), reason: "timed out".into() }));
        machine(&mut seen, 0).etcd_data = Some(EtcdData::Empty);
        let plan = apply(&draft, &seen);
        assert_says(&outline(&plan), "change the config");
        assert!(!words(&plan).contains("disrupt") && !outline(&plan).contains("manifests"));
    }
}

#[test]
fn a_disk_key_is_added_and_dropped_with_a_reboot_each_and_never_swapped() {
    let step = |from: &[&str], to: &[&str]| {
        let mut draft = pair("v1.13.9", "v1.34.1");
        let seen = running(draft.fragment("all/keys", &ephemeral(from)));
        apply(draft.fragment("all/keys", &ephemeral(to)), &seen)
    };
    assert_eq!(words(&step(&[NODE_KEY], &[NODE_KEY, STATIC_KEY])), "reboot");
    assert_eq!(words(&step(&[NODE_KEY, STATIC_KEY], &[STATIC_KEY])), "reboot,drop-key");
    assert_says(&transcript(&step(&[NODE_KEY], &[STATIC_KEY])), "refused: w-1: no key that is left would open");
}

#[test]
fn a_volume_is_judged_by_what_the_node_reports() {
    let mut draft = pair("v1.13.9", "v1.34.1");
    assert_says(
        &after_edit(draft.clone(), |draft| draft.fragment("worker/keys", &ephemeral(&[NODE_KEY]))),
        "refused: w-1: the volume EPHEMERAL is not encrypted",
    );
    let mut seen = running(draft.fragment("worker/keys", &ephemeral(&[NODE_KEY])));
    machine(&mut seen, 1).volumes = vec![Volume { id: "EPHEMERAL".to_owned(), ready: true, ..Volume::default() }];
    assert_says(&transcript(&apply(&draft, &seen)), "it would not open at the next boot");
    assert_eq!(words(&apply(draft.fragment("worker/keys", ""), &seen)), "reboot");
}

#[test]
fn an_old_release_that_hangs_on_a_volume_may_go_back() {
    let mut draft = pair("v1.7.7", "v1.30.5");
    let keys = "machine: {systemDiskEncryption: {ephemeral: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}}";
    let mut seen = running(draft.fragment("worker/keys", keys));
    assert_says(&transcript(&apply(draft.fragment("worker/keys", ""), &seen)), "cannot decrypt");
    machine(&mut seen, 1).status.stage = Stage::Booting;
    assert_eq!(words(&apply(&draft, &seen)), "reboot,drop-key");
}

#[test]
fn a_node_that_is_not_installed_has_no_volume_to_keep_and_its_disk_counts() {
    let mut draft = pair("v1.14.1", "v1.34.1");
    let mut seen = running(&draft);
    draft.set_on("w-1", "disk", "/dev/vda");
    assert_says(&transcript(&apply(&draft, &seen)), "the install disk counts only when");
    machine(&mut seen, 1).installed = false;
    let plan = transcript(&apply(draft.fragment("worker/keys", &ephemeral(&[NODE_KEY])), &seen));
    assert_says(&plan, "change the config");
    assert!(
        !plan.contains("counts only when") && !plan.contains("cannot encrypt") && !plan.contains("reboot"),
        "{plan}"
    );
}

#[test]
fn a_downgrade_past_an_etcd_minor_needs_a_pinned_image_unless_the_data_has_not_moved() {
    let mut draft = Draft::new("cp-1 cp-2 cp-3", "v1.11.6", "v1.33.4");
    let mut seen = running(draft.set("contract", "v1.10"));
    assert_says(
        &transcript(&apply(draft.set("talos", "v1.10.9"), &seen)),
        "refused: cp-1: it cannot install Talos v1.10.9: etcd 3.5 does not start on the data of 3.6",
    );
    let mut pinned = draft.clone();
    pinned.fragment("controlplane/etcd", "cluster: {etcd: {image: 'registry.k8s.io/etcd:v3.6.5'}}");
    assert_eq!(words(&apply(&pinned, &seen)), "reboot,downgrade");

    machine(&mut seen, 2).release = "v1.10.9".parse().unwrap();
    assert_eq!(words(&apply(&draft, &seen)), "downgrade");
}

#[test]
fn a_pin_that_comes_after_the_upgrade_is_too_late() {
    let plan = after_edit(Draft::new("cp-1 cp-2 cp-3", "v1.13.9", "v1.34.1"), |draft| {
        draft.set("talos", "v1.14.1").fragment("controlplane/etcd", "cluster: {etcd: {image: 'etcd:v3.6.12'}}")
    });
    assert_says(&plan, "etcd 3.6 does not start on the data of 3.7");
}

#[test]
fn secure_boot_is_not_switched_by_a_config_or_by_an_upgrade() {
    let mut draft = pair("v1.12.6", "v1.34.1");
    let mut seen = running(&draft);
    draft.set_on("w-1", "secureboot", true);
    for talos in ["v1.12.6", "v1.13.9"] {
        assert_says(&transcript(&apply(draft.set("talos", talos), &seen)), "a SecureBoot installer cannot take over");
    }
    machine(&mut seen, 1).secure_boot = Some(true);
    assert_eq!(words(&apply(&draft, &seen)), "upgrade");
}

#[test]
fn a_container_is_not_upgraded_and_still_gets_its_config() {
    let mut draft = Draft::new("cp-1", "v1.12.6", "v1.34.1");
    let mut seen = running(&draft);
    machine(&mut seen, 0).container = true;
    let plan = apply(draft.set("talos", "v1.13.9").fragment("all/san", "machine: {certSANs: [a.example]}"), &seen);
    assert_eq!(outline(&plan), "cp-1: change the config\n");
    assert_says(&plan.skipped[0].message, "it keeps Talos v1.12.6, since it runs in a container");
}

#[test]
fn all_that_the_manifests_hold_reaches_them() {
    let kubespan = document("KubeSpanConfig", "enabled: true");
    for (talos, fragment, syncs) in [
        ("v1.13.9", "machine: {features: {kubePrism: {port: 7446}}}", true),
        ("v1.14.1", &document("KubePrismConfig", "port: 7446"), true),
        ("v1.14.1", "cluster: {token: abcdef.0123456789abcdef}", true),
        ("v1.14.1", &kubespan, true),
        ("v1.13.9", &kubespan, false),
    ] {
        assert_eq!(outline(&with_fragment(talos, fragment)).contains("manifests"), syncs, "{talos} {fragment}");
    }
}

#[test]
fn an_unknown_kind_and_a_cleared_search_list_go_in_try_mode() {
    let tried = "cp-1: change the config, in try mode\n";
    assert_eq!(outline(&with_fragment("v1.15.0", &document("FutureConfig", "setting: 1"))), tried);
    assert_eq!(outline(&with_fragment("v1.14.1", &document("ResolverConfig", "searchDomains: {domains: []}"))), tried);
    let harmless = document("SysctlConfig", "params: {vm.swappiness: '1'}");
    assert_eq!(outline(&with_fragment("v1.14.1", &harmless)), "cp-1: change the config\n");
}
