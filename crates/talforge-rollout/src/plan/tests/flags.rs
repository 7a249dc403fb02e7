//! Flags that only the old or only the new release of Kubernetes has.

use insta::assert_snapshot;

use super::{apply, outline};
use crate::plan::{Request, plan};
use crate::tests::fixture::running;
use crate::tests::lab::Draft;
use crate::{Extent, Observation};

const ONLY_NEW: &str = "machine: {kubelet: {extraArgs: {feature-gates: DRASchedulerFilterTimeout=false}}}";
const ONLY_OLD: &str = "machine: {kubelet: {extraArgs: {cloud-config: /var/cloud.conf}}}";

/// A cluster on v1.33 with one fragment, and a project on v1.34 with another in its place.
fn upgrade(old: &str, new: &str) -> (Draft, Observation) {
    let mut draft = Draft::new("cp-1", "v1.13.9", "v1.33.4");
    let seen = running(draft.fragment("all/flags", old));
    draft.set("kubernetes", "v1.34.3").fragment("all/flags", new);
    (draft, seen)
}

fn refusals((draft, seen): (Draft, Observation), extent: Extent) -> String {
    let mut targets = draft.targets();
    targets.limit_to(extent);
    let refusals = plan(&Request::Apply { targets, outage: false }, &seen).refusals;
    refusals.iter().map(|refusal| format!("{refusal}\n")).collect()
}

#[test]
fn a_config_with_a_flag_of_the_new_release_follows_the_upgrade() {
    let (draft, seen) = upgrade("", ONLY_NEW);
    assert_snapshot!(outline(&apply(&draft, &seen)), @r"
    cp-1: pull kube-apiserver, kube-controller-manager, kube-scheduler, kubelet
    cp-1: upgrade kube-apiserver from v1.33.4 to v1.34.3
    cp-1: upgrade kube-controller-manager from v1.33.4 to v1.34.3
    cp-1: upgrade kube-scheduler from v1.33.4 to v1.34.3
    cp-1: upgrade kube-proxy from v1.33.4 to v1.34.3
    cp-1: upgrade kubelet from v1.33.4 to v1.34.3
    cp-1: sync the bootstrap manifests
    cp-1: change the config
    ");
    assert!(refusals((draft, seen), Extent::Config).contains("its config needs the upgrade of Kubernetes first"));
}

#[test]
fn a_flag_of_the_old_release_goes_before_the_upgrade() {
    let (draft, seen) = upgrade(ONLY_OLD, "");
    assert!(outline(&apply(&draft, &seen)).starts_with("cp-1: change the config\ncp-1: pull"));
    assert_snapshot!(refusals((draft, seen), Extent::Kubernetes), @"cp-1: kubelet cannot go from v1.33.4 to v1.34.3: `machine.kubelet.extraArgs.cloud-config` is no flag of kubelet v1.34; first apply a config that suits both releases");
}

#[test]
fn both_at_once_are_refused_unless_the_lints_are_ignored() {
    let (mut draft, seen) = upgrade(ONLY_OLD, ONLY_NEW);
    assert!(refusals((draft.clone(), seen.clone()), Extent::All).contains("first apply a config that suits both"));
    draft.set("ignore", "[unknown-flag, unknown-feature-gate]");
    assert_eq!(refusals((draft, seen), Extent::All), "");
}
