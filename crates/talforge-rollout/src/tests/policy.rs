//! Gates, hooks, windows, order and soak.

use std::sync::Arc;

use insta::assert_snapshot;
use serde_json::json;
use talforge_sim::Fault;

use super::lab::Command::{Apply, Reboot, Reset, Up};
use super::lab::{Draft, Lab, Programs, assert_says, transcript};
use crate::{Error, Pause};

const HOOKS: &str = "hooks: {beforeReboot: [{run: [before]}], afterReboot: [{run: [after]}]}";
const GATE: &str = "gates: [{run: [gate], timeout: 100ms}]";
const NEVER: &str = "windows: [{start: '0 2 29 2 *', duration: 1ns}]";

async fn lab(rollout: &str) -> (Lab, Arc<Programs>) {
    let mut lab = Lab::running(Draft::new("cp-1 w-1 w-2 w-3", "v1.13.9", "v1.34.1")).await;
    let programs = Arc::new(Programs::default());
    lab.operator.host = programs.clone();
    lab.edit().set("rollout", format!("{{{rollout}}}"));
    (lab, programs)
}

#[tokio::test]
async fn groups_go_in_turn_each_batch_between_its_hooks_and_gates() {
    let hooks = "hooks: {beforeReboot: [{run: [before], groups: ceph}], afterReboot: [{run: [after]}]}";
    let (mut lab, programs) = lab(&format!("order: [canary], soak: 10ms, {GATE}, {hooks}")).await;
    lab.edit().set("groups", "{canary: {}, ceph: {}}");
    lab.edit().set("maxUnavailable", "100%").set_on("w-3", "groups", "canary").set_on("w-2", "groups", "ceph");
    let plan = lab.run(Reboot).await;
    assert_eq!(
        programs.take_log(),
        "gate cp-1, after cp-1, gate cp-1, gate w-3, after w-3, gate w-3, gate w-1 w-2, before w-2, after w-1 w-2, gate w-1 w-2"
    );
    assert_says(
        &plan.policy.to_string(),
        "  gate, for up to 100ms: gate\n  soak: 10ms\n  beforeReboot, for ceph: before\n",
    );
    lab.assert_converged("").await;
}

#[tokio::test]
async fn the_digest_covers_gates_and_hooks_where_a_step_meets_them() {
    let (mut lab, _) = lab("").await;
    let mut digests = Vec::new();
    for rollout in ["", NEVER, GATE, "gates: [{run: [other], timeout: 100ms}]", HOOKS, "soak: 1s"] {
        lab.edit().set("rollout", format!("{{{rollout}}}")).fragment("all/a", "machine: {sysctls: {a.b: '1'}}");
        digests.push([lab.operator.plan(Reboot).await.digest, lab.operator.plan(Apply).await.digest]);
    }
    assert_eq!(digests[0], digests[1]);
    let distinct =
        |index: usize| digests.iter().map(|pair| &pair[index]).collect::<std::collections::HashSet<_>>().len();
    assert_eq!((distinct(0), distinct(1)), (5, 1));
}

#[tokio::test]
async fn a_failing_gate_holds_back_all_that_disrupts_and_nothing_else() {
    let (mut lab, programs) = lab(GATE).await;
    *programs.failing.lock().unwrap() = Some("gate");
    lab.edit().fragment("all/a", "machine: {sysctls: {vm.swappiness: '10'}}");
    lab.run(Apply).await;
    lab.sim.take_calls();

    assert_snapshot!(lab.operator.fail(Reboot).await, @"gate: cannot pass gate: it still fails after 0.1 s: it ended with 1");
    assert_says(&lab.operator.picking("w-1").fail(Reset).await, "cannot pass gate");
    lab.edit().fragment("worker/b", "machine: {kubelet: {extraArgs: {v: '2'}}}");
    assert_says(&lab.operator.fail(Apply).await, "cannot pass gate");
    lab.edit().fragment("worker/b", "").fragment("controlplane/c", "cluster: {scheduler: {extraArgs: {v: '2'}}}");
    assert_says(&lab.operator.fail(Apply).await, "cannot pass gate");
    assert_eq!(lab.changes(), [""; 0]);
}

#[tokio::test]
async fn a_closed_window_saves_no_snapshot_and_lets_a_harmless_change_through() {
    let (mut lab, _) = lab(NEVER).await;
    lab.edit().fragment("all/a", "machine: {sysctls: {vm.swappiness: '10'}}");
    lab.run(Apply).await;
    lab.sim.take_calls();
    lab.edit().set("talos", "v1.14.1");
    let Err(Error::Paused(Pause::Window(Some(next)))) = lab.operator.run(Apply).await else { panic!() };
    assert_eq!((next.month(), next.day(), next.hour()), (2, 29, 2));
    assert!(lab.changes().is_empty() && !lab.operator.folder.exists());
}

#[tokio::test]
async fn an_interrupt_finishes_the_node_in_hand() {
    let (mut lab, _) = lab(HOOKS).await;
    let programs = Arc::new(Programs { interrupting: Some("before w-1"), ..Programs::default() });
    lab.operator.host = programs.clone();
    let outcome = lab.operator.picking("w-1 w-2").run(Reboot).await;
    assert!(matches!(outcome, Err(Error::Paused(Pause::Interrupted))));
    assert_eq!((lab.reboots(), programs.take_log()), ("w-1".into(), "before w-1, after w-1".into()));
    lab.assert_converged("").await;
}

#[tokio::test]
async fn a_hook_that_failed_is_owed_even_when_nothing_else_is_left() {
    let (lab, programs) = lab(HOOKS).await;
    *programs.failing.lock().unwrap() = Some("after");
    assert_snapshot!(lab.operator.picking("w-1 w-2").fail(Reboot).await, @"hook: cannot run after: it ended with 1");
    assert_eq!(programs.take_log(), "before w-1, after w-1");
    *programs.failing.lock().unwrap() = None;
    lab.run(Apply).await;
    assert_eq!((lab.reboots(), programs.take_log()), ("w-1".into(), "after w-1".into()));
    lab.assert_converged("").await;
}

#[tokio::test]
async fn what_a_hook_set_up_ends_when_the_node_is_back_in_service_and_not_before() {
    let (lab, programs) = lab(HOOKS).await;
    lab.sim.node("w-1").inject(Fault::BlockDrain);
    lab.operator.picking("w-1").impatient().fail(Reboot).await;
    assert_eq!(programs.take_log(), "before w-1, after w-1");

    lab.sim.node("w-2").inject(Fault::Hang);
    lab.operator.picking("w-2").impatient().fail(Reboot).await;
    assert_eq!(programs.take_log(), "before w-2");
    lab.sim.node("w-2").heal();
    lab.operator.picking("w-2").succeed(Apply).await;
    assert_says(&programs.take_log(), "after w-2");
}

#[tokio::test]
async fn a_node_that_falters_in_its_soak_stops_this_run_and_the_next() {
    let (lab, _) = lab("soak: 1m").await;
    let (operator, log) = (lab.operator.picking("w-1 w-2").brisk(), std::sync::Mutex::<Vec<String>>::default());
    let falter = async {
        while !log.lock().unwrap().iter().any(|line| line.contains("\"soak\"")) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        lab.sim.node("w-1").inject(Fault::PowerOff);
    };
    let (outcome, ()) = tokio::join!(operator.run_logged(Reboot, &log), falter);
    assert_says(&outcome.err().unwrap().to_string(), "w-1: cannot soak");
    assert_says(&lab.operator.picking("w-2").impatient().fail(Reboot).await, "w-1: cannot soak");
    assert_eq!(lab.reboots(), "w-1");
}

#[tokio::test]
async fn the_next_installer_is_pulled_while_the_batch_before_is_down() {
    let (mut lab, _) = lab("").await;
    lab.edit().set("talos", "v1.14.1");
    lab.run(Apply).await;
    let calls = lab.sim.calls();
    let first =
        |node: &str, method: &str| calls.iter().position(|call| call.node == node && call.method.contains(method));
    let last =
        |node: &str| calls.iter().rposition(|call| call.changes && call.method.ends_with(&format!("/nodes/{node}")));
    for (earlier, later) in [("cp-1", "w-1"), ("w-1", "w-2"), ("w-2", "w-3")] {
        assert!(first(later, "Pull").unwrap() < last(earlier).unwrap(), "{later}");
    }
}

#[tokio::test]
async fn up_runs_its_hook_until_that_has_succeeded_and_then_waits_for_the_cni() {
    let mut draft = Draft::new("cp-1 w-1", "v1.13.9", "v1.34.1");
    draft.fragment("all/cni", "cluster: {network: {cni: {name: none}}}");
    draft.set("rollout", "{hooks: {afterBootstrap: [{run: [helm]}]}}");
    let (mut lab, programs) = (Lab::bare(draft).await, Arc::new(Programs::default()));
    lab.operator.host = programs.clone();
    *programs.failing.lock().unwrap() = Some("helm");
    assert_snapshot!(lab.operator.fail(Up).await, @"cp-1: cannot run the afterBootstrap hooks: helm: it ended with 1");
    assert_says(&transcript(&lab.operator.plan(Apply).await), "run the afterBootstrap hooks");

    *programs.failing.lock().unwrap() = None;
    assert_says(&lab.operator.impatient().fail(Up).await, "cannot wait until it is Ready");
    assert_eq!(programs.log.lock().unwrap().len(), 2);
    let cni = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cilium"}});
    lab.sim.request("POST", "/apis/apps/v1/namespaces/kube-system/daemonsets", cni).await;
    lab.run(Up).await;
    assert!(lab.sim.nodes().all(|node| node.state().status.is_ready()));
    assert!(lab.operator.plan(Apply).await.stages.is_empty());
    assert_eq!(programs.log.lock().unwrap().len(), 2);
}
