//! `--only` and `--stage`.

use insta::assert_snapshot;

use super::lab::Command::{Apply, Reboot};
use super::lab::{Draft, Lab};
use crate::{Action, Extent};

/// With Talos, the config and Kubernetes all behind.
async fn behind(fragment: &str) -> Lab {
    let mut lab = Lab::running(Draft::new("cp-1 w-1", "v1.13.9", "v1.34.1")).await;
    lab.edit().set("talos", "v1.14.1").set("kubernetes", "v1.35.2").fragment("all/a", fragment);
    lab
}

/// Whether the worker has the new Talos, config and Kubernetes.
fn has(lab: &Lab) -> [bool; 3] {
    let (state, config) = (lab.sim.node("w-1").state(), lab.sim.node("w-1").config().unwrap());
    [
        state.release.to_string() == "v1.14.1",
        config.contains("urgent"),
        state.kubelet_image.unwrap().ends_with("v1.35.2"),
    ]
}

#[tokio::test]
async fn each_part_goes_alone_and_the_three_make_the_whole() {
    let parts = [Extent::Talos, Extent::Config, Extent::Kubernetes];
    for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
        let (mut lab, mut expected) = (behind("machine: {nodeLabels: {urgent: 'yes'}}").await, [false; 3]);
        for index in order {
            lab.operator.extent = parts[index];
            let plan = lab.run(Apply).await;
            expected[index] = true;
            assert_eq!(has(&lab), expected, "{order:?}");
            let tells_of_more = plan.notices.iter().any(|notice| notice.message.starts_with("left for a later"));
            assert_eq!(tells_of_more, expected != [true; 3], "{order:?}");
        }
        lab.operator.extent = Extent::All;
        lab.assert_converged("").await;
    }
}

#[tokio::test]
async fn a_config_that_needs_the_new_talos_does_not_go_without_it() {
    let mut lab = behind("apiVersion: v1alpha1\nkind: SysctlConfig\nparams: {vm.swappiness: '7'}").await;
    lab.operator.extent = Extent::Config;
    assert_snapshot!(lab.operator.fail(Apply).await, @"the plan cannot be carried out: cp-1: it runs Talos v1.13.9, which would refuse the config made for v1.14.1: Talos v1.13.9 has no SysctlConfig; it came with v1.14");
    assert!(lab.changes().is_empty());
}

#[tokio::test]
async fn a_staged_config_waits_for_a_boot() {
    let mut lab = behind("machine: {files: [{path: /var/urgent, op: create, content: a}]}").await;
    lab.operator.extent = Extent::StagedConfig;
    let plan = lab.run(Apply).await;
    assert!(plan.allow.is_empty() && plan.steps().all(|step| matches!(step.action, Action::Configure { .. })));
    assert_eq!((has(&lab), lab.reboots()), ([false; 3], String::new()));
    lab.run(Reboot).await;
    assert_eq!(has(&lab), [false, true, false]);
}
