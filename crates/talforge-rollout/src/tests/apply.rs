//! `apply` and `reboot` on a running cluster.

use std::time::Duration;

use serde_json::json;
use talforge_api::ApplyMode;
use talforge_sim::Fault;

use super::lab::Command::{Apply, Reboot};
use super::lab::{Draft, Lab, assert_says, transcript};

const FILE: &str = "machine: {files: [{path: /var/etc/motd, op: create, permissions: 0o644, content: hello}]}";
const SYSCTL: &str = "machine: {sysctls: {vm.swappiness: '10'}}";
const ROUTE: &str = "machine: {network: {interfaces: [{interface: eth0, dhcp: true, mtu: 1400}]}}";

fn three(talos: &str) -> Draft {
    Draft::new("cp-1 cp-2 cp-3 w-1 w-2", talos, "v1.34.1")
}

fn small(talos: &str) -> Draft {
    Draft::new("cp-1 w-1 w-2", talos, "v1.34.1")
}

#[tokio::test]
async fn a_plan_runs_only_with_an_approval_that_covers_it() {
    use crate::{Approval, Denial, Error, Options, Permission, Rollout};
    let lab = Lab::running(small("v1.13.9")).await;
    let (cluster, request) = lab.operator.picking("w-1").open(Reboot);
    let options = Options {
        holder: None,
        snapshot_folder: "unused".into(),
        snapshot_recipients: Vec::new(),
        host: lab.operator.host.clone(),
    };
    let rollout = Box::pin(Rollout::prepare(&cluster, &request, options, &|_| ())).await.unwrap();
    let digest = &rollout.plan().digest;
    let denial = |allow: Permission, digest: Option<&str>| match rollout
        .approve(&Approval { allow: [allow].into(), digest: digest.map(str::to_owned) })
    {
        Err(Error::Denied(denial)) => Some(denial),
        other => other.map(|_| None).unwrap(),
    };
    assert_eq!(denial(Permission::Wipe, Some(digest)), Some(Denial::NotAllowed([Permission::Reboot].into())));
    assert_eq!(denial(Permission::Reboot, Some("0123456789abcdef")), Some(Denial::OtherPlan(digest.clone())));
    assert_eq!(denial(Permission::Reboot, Some(&digest.to_uppercase())), None);
}

fn nodes_called(lab: &Lab, method: &str) -> Vec<String> {
    lab.sim
        .calls()
        .into_iter()
        .filter(|call| call.changes && call.method.ends_with(method))
        .map(|call| call.node)
        .collect()
}

#[tokio::test]
async fn one_edit_takes_talos_and_kubernetes_up_two_minors() {
    let mut lab = Lab::running(three("v1.12.6")).await;
    lab.edit().set("talos", "v1.14.1").set("kubernetes", "v1.36.3").fragment("all/sysctl", SYSCTL);
    lab.run(Apply).await;
    lab.assert_converged("after apply").await;
    assert_eq!(lab.sim.etcd().quorum_losses, 0);
    assert!(
        lab.sim.nodes().all(|node| node.state().pulled_images.iter().any(|image| image.ends_with("kubelet:v1.35.2")))
    );
    assert_eq!(
        lab.sim.calls().iter().find(|call| call.node != "kubernetes" && call.method.contains("Snapshot")).unwrap().node,
        "cp-1"
    );
    assert_eq!(std::fs::read_dir(&lab.operator.folder).unwrap().count(), 1);
    let proxy = lab.get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy").await;
    assert_eq!(proxy["spec"]["template"]["spec"]["containers"][0]["image"], "registry.k8s.io/kube-proxy:v1.36.3");
}

#[tokio::test]
async fn a_change_that_needs_a_reboot_goes_round_with_the_leader_last() {
    for talos in ["v1.11.6", "v1.14.1"] {
        let mut lab = Lab::running(three(talos)).await;
        let leader = lab.sim.etcd().leader.unwrap();
        lab.edit().fragment("all/file", FILE);
        lab.run(Apply).await;
        let rebooted = nodes_called(&lab, "Reboot");
        assert_eq!((rebooted.len(), &rebooted[2]), (5, &leader), "{rebooted:?}");
        assert_eq!(lab.sim.etcd().quorum_losses, 0);
        lab.assert_converged(talos).await;
    }
}

#[tokio::test]
async fn a_network_change_is_tried_and_then_confirmed() {
    let mut lab = Lab::running(small("v1.11.6")).await;
    lab.edit().fragment("node/w-1/mtu", ROUTE);
    lab.run(Apply).await;
    insta::assert_snapshot!(lab.changes().join("\n"), @r"
    w-1 ApplyConfiguration Try
    w-1 ApplyConfiguration NoReboot
    ");
    lab.assert_converged("after the try").await;
}

#[tokio::test]
async fn a_network_change_that_cuts_a_node_off_is_taken_back_and_goes_no_further() {
    let mut lab = Lab::running(small("v1.12.6")).await;
    let before = lab.sim.node("w-1").config();
    lab.sim.node("w-1").inject(Fault::LoseNetwork);
    lab.edit().fragment("worker/mtu", ROUTE);
    let mut operator = lab.operator.clone();
    (operator.timing.try_window, operator.timing.call) = (Duration::from_secs(2), Duration::from_secs(3));
    assert_says(&operator.fail(Apply).await, "w-1: cannot change the config, in try mode: it did not answer");
    assert_eq!((lab.sim.node("w-1").config(), lab.changes().len()), (before, 1));
}

#[tokio::test]
async fn a_blocked_drain_names_the_pod_and_puts_the_node_back() {
    let lab = Lab::running(small("v1.13.9")).await;
    let node = lab.sim.node("w-1");
    node.inject(Fault::BlockDrain);
    let (boots, mut operator) = (node.state().boots, lab.operator.picking("w-1 w-2"));
    operator.timing.drain = Duration::from_millis(300);
    while !lab.get("/api/v1/pods?fieldSelector=spec.nodeName=w-1").await.to_string().contains("Running") {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let message = operator.fail(Reboot).await;
    assert_says(&message, "w-1: cannot drain and reboot: pod default/");
    assert_says(&message, "disruption budget");
    assert_eq!((node.state().boots, lab.changes().len()), (boots, 0));
    lab.assert_converged("after the blocked drain").await;
}

#[tokio::test]
async fn a_silent_rollback_is_a_failure() {
    for (from, to) in [("v1.12.6", "v1.13.9"), ("v1.13.9", "v1.14.1")] {
        let mut lab = Lab::running(small(from)).await;
        lab.sim.node("w-1").inject(Fault::RollBack);
        lab.edit().set_on("w-1", "talos", to).set_on("w-2", "talos", to);
        assert_says(&lab.operator.fail(Apply).await, &format!("it rebooted, but it runs Talos {from}"));
        assert_eq!(lab.sim.node("w-2").state().release.to_string(), from);
        lab.run(Apply).await;
        lab.assert_converged(to).await;
    }
}

#[tokio::test]
async fn an_image_that_cannot_be_pulled_stops_the_rollout_before_any_drain() {
    let mut lab = Lab::running(small("v1.13.9")).await;
    lab.sim.node("cp-1").inject(Fault::FailPull);
    lab.edit().set("talos", "v1.14.1");
    assert_says(&lab.operator.impatient().fail(Apply).await, "cp-1: cannot upgrade Talos");
    assert!(lab.sim.calls().iter().all(|call| !call.method.starts_with("PATCH")));
}

#[tokio::test]
async fn no_control_plane_is_touched_while_etcd_is_not_whole() {
    for (fault, says) in
        [(Fault::Alarm, "etcd has an alarm: NOSPACE on cp-3"), (Fault::PowerOff, "cp-3 is not healthy")]
    {
        let mut lab = Lab::running(three("v1.13.9")).await;
        lab.sim.node("cp-3").inject(fault);
        lab.edit().fragment("all/file", FILE);
        assert_says(&lab.operator.fail(Apply).await, says);
        assert_says(&lab.operator.picking("cp-1").fail(Reboot).await, says);
        assert_eq!(lab.changes(), [""; 0]);
    }
}

#[tokio::test]
async fn an_unreachable_worker_is_skipped_and_an_unlisted_node_is_left_alone() {
    let mut lab = Lab::running(Draft::new("cp-1 w-1 w-2 w-3", "v1.13.9", "v1.34.1")).await;
    lab.sim.node("w-1").inject(Fault::PowerOff);
    lab.edit().fragment("worker/sysctl", SYSCTL).drop_node("w-3");
    let plan = transcript(&lab.run(Apply).await);
    assert_says(&plan, "skipped: w-1: ");
    assert_says(&plan, "note: w-3 is in the cluster but not in the project");
    assert_eq!(nodes_called(&lab, "ApplyConfiguration"), ["w-2"]);
    assert_eq!(lab.get("/api/v1/nodes/w-3").await["kind"], "Node");
}

#[tokio::test]
async fn new_nodes_are_added_to_a_running_cluster() {
    let lab = Lab::bare(three("v1.14.1")).await;
    lab.provision(|name| name.ends_with("-1")).await;
    lab.run(Apply).await;
    assert_eq!((lab.sim.etcd().members.len(), lab.sim.etcd().bootstraps), (3, 1));
    lab.assert_converged("after adding").await;
}

#[tokio::test]
async fn a_new_machine_with_an_older_talos_on_its_disk_is_upgraded_once_it_has_joined() {
    let mut draft = small("v1.13.9");
    draft.set("contract", "v1.12");
    let lab = Lab::with(draft, Default::default(), |machine| {
        if machine.name == "w-2" {
            (machine.installed, machine.release) = (true, "v1.12.6".parse().unwrap());
        }
    })
    .await;
    lab.provision(|name| name != "w-2").await;
    lab.run(Apply).await;
    lab.assert_converged("after adding").await;
}

#[tokio::test]
async fn a_node_that_should_move_is_confirmed_only_at_its_new_address() {
    let mut lab = Lab::running(small("v1.13.9")).await;
    let (node, relay) = (lab.sim.node("w-1"), tokio::net::TcpSocket::new_v4().unwrap());
    relay.bind(([127, 0, 0, 1], 0).into()).unwrap();
    lab.operator.at = Some(("w-1", node.address()));
    lab.edit().set_on("w-1", "address", relay.local_addr().unwrap()).fragment("node/w-1/mtu", ROUTE);
    // The new address opens when the config is in force.
    let new_address = async {
        lab.sim.until(|| node.config().unwrap().contains("1400")).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!(lab.changes(), ["w-1 ApplyConfiguration Try"]);
        let listener = relay.listen(8).unwrap();
        while let Ok((mut outer, _)) = listener.accept().await {
            let mut inner = tokio::net::TcpStream::connect(node.machine().address).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut outer, &mut inner).await });
        }
    };
    tokio::select! {
        () = new_address => unreachable!(),
        _ = lab.run(Apply) => assert_eq!(lab.changes().len(), 2),
    }
}

#[tokio::test]
async fn somebody_elses_cordon_stays() {
    let lab = Lab::running(small("v1.14.1")).await;
    lab.sim.request("PATCH", "/api/v1/nodes/w-1", json!({"spec": {"unschedulable": true}})).await;
    lab.operator.picking("w-1 w-2").succeed(Reboot).await;
    assert_eq!(lab.get("/api/v1/nodes/w-1").await["spec"]["unschedulable"], true);
    assert_ne!(lab.get("/api/v1/nodes/w-2").await["spec"]["unschedulable"], true);
}

#[tokio::test]
async fn a_config_that_somebody_staged_is_shown_and_does_not_ride_in_on_an_upgrade() {
    let mut lab = Lab::running(small("v1.12.6")).await;
    let mut other = lab.operator.draft.clone();
    let staged = other.fragment("all/sysctl", SYSCTL).targets().get("w-1").unwrap().config.to_yaml();
    lab.operator.open(Apply).0.machine("w-1").unwrap().client().apply(&staged, ApplyMode::Staged).await.unwrap();
    assert_says(&transcript(&lab.operator.plan(Apply).await), "it has a staged or tried config");

    lab.edit().set_on("w-1", "talos", "v1.13.9");
    let node = lab.sim.node("w-1");
    let watch = lab.sim.until(|| node.config().is_some_and(|config| config.contains("swappiness")));
    tokio::select! {
        () = watch => panic!("the staged config became active"),
        _ = lab.run(Apply) => lab.assert_converged("after the upgrade").await,
    }
}

#[tokio::test]
async fn a_second_operator_is_turned_away() {
    let lab = Lab::running(small("v1.14.1")).await;
    let node = lab.sim.node("w-1");
    node.inject(Fault::Hang);
    let mut first = lab.operator.picking("w-1");
    first.timing.lease = Duration::from_secs(10);
    let second = async {
        lab.sim.until(|| nodes_called(&lab, "Reboot").len() == 1).await;
        let message = lab.operator.picking("w-2").fail(Reboot).await;
        node.heal();
        message
    };
    let (_, message) = tokio::join!(first.succeed(Reboot), second);
    assert_says(&message, "another rollout is running");
    assert_eq!(nodes_called(&lab, "Reboot"), ["w-1"]);
}

#[tokio::test]
async fn in_an_outage_only_a_run_without_the_lock_goes_ahead() {
    let mut lab = Lab::running(three("v1.14.1")).await;
    ["cp-2", "cp-3"].iter().for_each(|name| lab.sim.node(name).inject(Fault::PowerOff));
    lab.edit().fragment("all/sysctl", "{apiVersion: v1alpha1, kind: SysctlConfig, params: {vm.swappiness: '10'}}");
    let mut operator = lab.operator.picking("cp-1");
    assert_says(&operator.fail(Apply).await, "etcd has no quorum; if this change is the cure, pass --no-lock");
    assert_says(&lab.operator.picking("w-1").fail(Apply).await, "cannot take the rollout's Lease");
    operator.lock = false;
    operator.succeed(Apply).await;
    assert_eq!(nodes_called(&lab, "ApplyConfiguration"), ["cp-1"]);
}
