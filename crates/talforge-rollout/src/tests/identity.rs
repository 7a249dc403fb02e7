//! No command changes a machine other than the one that the project means.

use talforge_sim::Machine;

use super::lab::Command::{Apply, Reboot, Reset, ResetAll};
use super::lab::{Draft, Lab, assert_says, transcript};

const SYSCTL: &str = "machine: {sysctls: {vm.swappiness: '10'}}";

/// Its project knows the machines by nothing but their addresses and names.
async fn cluster() -> Lab {
    let mut lab = Lab::running(Draft::new("cp-1 w-1 w-2", "v1.13.9", "v1.35.2")).await;
    lab.edit().unset("mac");
    lab
}

fn point(lab: &mut Lab, node: &str, at: &str) {
    let address = lab.sim.node(at).address();
    lab.edit().set_on(node, "address", address);
}

#[tokio::test]
async fn swapped_addresses_stop_every_command() {
    let mut lab = cluster().await;
    point(&mut lab, "w-1", "w-2");
    point(&mut lab, "w-2", "w-1");
    for command in [Reset, Reboot, Apply] {
        assert_says(&lab.operator.picking("w-1").fail(command).await, "is another one: it has the hostname of w-2");
    }
    assert_says(&lab.operator.fail(ResetAll).await, "is another one");
    assert_eq!(lab.changes(), [""; 0]);
}

#[tokio::test]
async fn a_control_plane_is_not_taken_for_a_worker_even_where_talos_names_the_machines() {
    let mut draft = Draft::new("cp-1 w-1", "v1.13.9", "v1.35.2");
    draft.set("hostname", false);
    let mut lab = Lab::running(draft).await;
    lab.edit().unset("mac");
    point(&mut lab, "w-1", "cp-1");
    assert_says(&lab.operator.picking("w-1").fail(Reset).await, "is a controlplane, not a worker");
    assert_eq!(lab.changes(), [""; 0]);
}

#[tokio::test]
async fn a_machine_that_the_project_does_not_list_is_neither_wiped_nor_renamed_into_a_live_node() {
    let mut lab = cluster().await;
    point(&mut lab, "w-1", "w-2");
    lab.edit().drop_node("w-2");
    for command in [Reset, Apply] {
        assert_says(&lab.operator.picking("w-1").fail(command).await, "the Node w-1 is Ready elsewhere");
    }
    assert_eq!(lab.changes(), [""; 0]);
}

#[tokio::test]
async fn a_new_name_is_a_rename_for_apply_and_a_doubt_for_reset() {
    let mut lab = cluster().await;
    lab.edit().set_on("w-1", "hostname", "edge-1");
    assert_says(&transcript(&lab.operator.plan(Apply).await), "needs rename");
    assert_says(&lab.operator.picking("w-1").fail(Reset).await, "has the hostname w-1, not edge-1");

    let mac = lab.sim.node("w-1").machine().mac;
    lab.edit().set_on("w-1", "mac", format!("'{mac}'"));
    lab.operator.picking("w-1").succeed(Reset).await;
}

#[tokio::test]
async fn a_hostname_from_a_fragment_is_the_one_that_counts() {
    let mut draft = Draft::new("cp-1 w-1", "v1.11.6", "v1.34.1");
    draft.fragment("node/w-1/name", "machine: {network: {hostname: Edge.example.com}}");
    let mut lab = Lab::running(draft).await;
    lab.edit().unset("mac");
    lab.operator.picking("w-1").succeed(Reboot).await;
}

#[tokio::test]
async fn every_machine_has_had_its_dry_run_before_the_first_is_changed() {
    let mut lab = cluster().await;
    lab.edit().fragment("all/sysctl", SYSCTL);
    lab.sim.take_calls();
    lab.run(Apply).await;
    let applies = lab.sim.calls().into_iter().filter(|call| call.method == "ApplyConfiguration");
    let mut asked_first: Vec<_> = applies.take_while(|call| !call.changes).map(|call| call.node).collect();
    asked_first.sort();
    asked_first.dedup();
    assert_eq!(asked_first, ["cp-1", "w-1", "w-2"]);
}

#[tokio::test]
async fn a_container_is_not_drained_for_a_reboot_that_it_cannot_make() {
    let container = |machine: &mut Machine| (machine.platform, machine.installed) = ("container".to_owned(), true);
    let lab = Lab::with(Draft::new("cp-1 w-1", "v1.13.9", "v1.35.2"), Default::default(), container).await;
    lab.provision(|_| true).await;
    for command in [Reboot, Reset] {
        assert_says(&lab.operator.picking("w-1").fail(command).await, "it runs in a container");
    }
    lab.assert_converged("after the refusals").await;
}
