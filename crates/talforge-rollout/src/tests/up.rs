//! `up`: from maintenance mode to Ready, bootstrapping once.

use talforge_sim::Fault;

use super::lab::Command::{Apply, Reset, Up};
use super::lab::{Draft, Lab, assert_says, transcript};

fn mixed() -> Draft {
    let mut draft = Draft::new("cp-1 cp-2 cp-3 w-1 w-2", "v1.14.1", "v1.34.1");
    draft.set_on("w-1", "talos", "v1.12.6").set_on("w-1", "contract", "v1.12");
    for name in ["cp-1", "cp-2"] {
        draft.set_on(name, "talos", "v1.13.9").set_on(name, "contract", "v1.13");
    }
    draft.set_on("cp-3", "talos", "v1.11.6").set_on("cp-3", "contract", "v1.11");
    draft
}

fn bootstraps(lab: &Lab) -> Vec<String> {
    let accepted = lab.sim.calls().into_iter().filter(|call| call.method == "Bootstrap" && call.refusal.is_none());
    accepted.map(|call| call.node).collect()
}

fn assert_ready(lab: &Lab) {
    for node in lab.sim.nodes() {
        assert!(node.state().status.is_ready(), "{} is {}", node.name(), node.state().status);
    }
    assert_eq!((lab.sim.etcd().bootstraps, bootstraps(lab)), (1, vec!["cp-1".to_owned()]));
}

#[tokio::test]
async fn mixed_releases_come_up_and_a_second_run_changes_nothing() {
    let lab = Lab::bare(mixed()).await;
    lab.run(Up).await;
    assert_ready(&lab);
    assert_eq!(lab.sim.etcd().members.len(), 3);
    lab.assert_converged("after up").await;

    lab.sim.take_calls();
    assert_eq!(transcript(&lab.run(Up).await), "");
    assert!(lab.sim.calls().iter().all(|call| !call.changes));
}

#[tokio::test]
async fn killed_at_any_step_it_finishes_and_bootstraps_once() {
    // Five configs and the bootstrap.
    for step in 1..=6 {
        let lab = Lab::bare(mixed()).await;
        tokio::select! {
            () = lab.sim.interrupt_after(step) => {}
            _ = lab.operator.run(Up) => panic!("it ended before step {step}"),
        }
        lab.run(Up).await;
        assert_ready(&lab);
    }
}

#[tokio::test]
async fn picking_nodes_one_by_one_bootstraps_the_first_control_plane_after_the_last() {
    let lab = Lab::bare(Draft::new("cp-1 cp-2 cp-3", "v1.13.9", "v1.35.2")).await;
    for name in ["cp-1", "cp-3"] {
        let plan = lab.operator.picking(name).succeed(Up).await;
        assert_says(&transcript(&plan), "skipped: etcd is not bootstrapped until every control plane reports");
        assert_eq!(lab.sim.etcd().bootstraps, 0);
    }
    lab.operator.picking("cp-2").succeed(Up).await;
    lab.run(Up).await;
    assert_ready(&lab);
}

#[tokio::test]
async fn a_first_control_plane_that_was_wiped_joins_and_founds_nothing() {
    let lab = Lab::running(Draft::new("cp-1 cp-2 cp-3", "v1.12.6", "v1.35.2")).await;
    lab.operator.picking("cp-1").succeed(Reset).await;
    lab.operator.picking("cp-1").succeed(Up).await;
    assert_eq!((lab.sim.etcd().bootstraps, bootstraps(&lab).len(), lab.sim.etcd().members.len()), (1, 0, 3));
}

#[tokio::test]
async fn a_silent_control_plane_holds_up_the_bootstrap() {
    let lab = Lab::bare(Draft::new("cp-1 cp-2 cp-3", "v1.14.1", "v1.35.2")).await;
    lab.sim.node("cp-3").inject(Fault::PowerOff);
    let message = lab.operator.impatient().fail(Up).await;
    assert_says(
        &message,
        "cp-3: cannot install Talos v1.14.1 on /dev/sda: still stuck after 1.5 s: waiting for the machine",
    );
    assert_says(&message, "cp-3 that there is no etcd data");
    assert_eq!(lab.sim.etcd().bootstraps, 0);

    lab.sim.node("cp-3").heal();
    lab.run(Up).await;
    assert_ready(&lab);
}

#[tokio::test]
async fn silence_of_the_members_is_not_taken_for_a_cluster_that_was_never_founded() {
    let lab = Lab::running(Draft::new("cp-1 cp-2 cp-3", "v1.14.1", "v1.35.2")).await;
    lab.operator.picking("cp-1").succeed(Reset).await;
    ["cp-2", "cp-3"].iter().for_each(|name| lab.sim.node(name).inject(Fault::PowerOff));
    for operator in [lab.operator.picking("cp-1"), lab.operator.clone()] {
        assert_says(&operator.impatient().fail(Up).await, "cp-2, cp-3 that there is no etcd data");
    }
    assert_eq!((lab.sim.etcd().bootstraps, bootstraps(&lab).len()), (1, 0));
}

#[tokio::test]
async fn a_lost_answer_to_the_bootstrap_founds_no_second_cluster() {
    let lab = Lab::bare(Draft::new("cp-1 cp-2 cp-3", "v1.13.9", "v1.35.2")).await;
    let first = lab.sim.node("cp-1");
    let lose_it = async {
        lab.sim.until(|| first.state().configured).await;
        first.inject(Fault::LoseReply);
    };
    let mut operator = lab.operator.clone();
    operator.timing.call = std::time::Duration::from_secs(3);
    tokio::join!(operator.succeed(Up), lose_it);
    assert_ready(&lab);
}

#[tokio::test]
async fn a_machine_with_the_wrong_mac_or_uuid_gets_no_config() {
    for (key, value, says) in
        [("mac", "'52:54:00:00:00:99'", "MAC address"), ("uuid", "00000000-0000-0000-0000-000000000099", "UUID")]
    {
        let mut lab = Lab::bare(Draft::new("cp-1 w-1", "v1.12.6", "v1.35.2")).await;
        lab.edit().set_on("w-1", key, value);
        assert_says(&lab.operator.fail(Up).await, &format!("is another one: its {says} is"));
        assert_eq!(lab.changes(), [""; 0]);
    }
}

#[tokio::test]
async fn a_wrong_machine_that_turns_up_after_the_plan_gets_no_config() {
    let mut lab = Lab::bare(Draft::new("cp-1 w-1", "v1.14.1", "v1.35.2")).await;
    lab.edit().set_on("w-1", "mac", "'52:54:00:00:00:99'");
    let late = lab.sim.node("w-1");
    late.inject(Fault::PowerOff);
    let switch_on = async {
        lab.sim.until(|| lab.sim.etcd().bootstraps == 1).await;
        late.heal();
    };
    let (message, ()) = tokio::join!(lab.operator.fail(Up), switch_on);
    assert_says(&message, "w-1: cannot install Talos v1.14.1 on /dev/sda: the machine at");
    assert!(!late.state().configured && lab.changes().iter().all(|call| call.starts_with("cp-1")));
}

#[tokio::test]
async fn a_certificate_error_leads_to_no_unauthenticated_call() {
    // A machine in maintenance mode waits at the other address, and must be left alone.
    let mut lab = Lab::bare(Draft::new("cp-1 w-1 spare", "v1.14.1", "v1.35.2")).await;
    lab.provision(|name| name != "spare").await;
    let spare = lab.sim.node("spare").address();
    lab.edit().unset("mac").set_on("w-1", "maintenanceAddress", spare).drop_node("spare");
    lab.sim.node("w-1").inject(Fault::WrongCertificate);

    assert_says(&lab.operator.fail(Up).await, "failed the certificate check");
    assert!(lab.sim.calls().iter().all(|call| call.authenticated && call.node != "spare" && call.node != "w-1"));
}

#[tokio::test]
async fn only_the_key_with_the_given_fingerprint_is_trusted() {
    let lab = Lab::bare(Draft::new("cp-1 w-1", "v1.14.1", "v1.35.2")).await;
    let (mut cluster, request) = lab.operator.open(Up);
    cluster.set_fingerprint("cp-1", lab.sim.node("w-1").state().fingerprint.unwrap()).unwrap();
    assert_says(&transcript(&crate::plan(&request, &cluster.observe().await)), "refused: cp-1:");
    cluster.set_fingerprint("cp-1", lab.sim.node("cp-1").state().fingerprint.unwrap()).unwrap();
    assert_eq!(crate::plan(&request, &cluster.observe().await).refusals, []);
}

#[tokio::test]
async fn a_config_that_installs_nothing_is_only_for_an_installed_machine() {
    let mut draft = Draft::new("cp-1", "v1.14.1", "v1.35.2");
    draft.unset("disk");
    assert_says(&Lab::bare(draft.clone()).await.operator.fail(Up).await, "its config installs nothing");
    let lab = Lab::with(draft, Default::default(), |machine| machine.installed = true).await;
    lab.run(Up).await;
    assert_ready(&lab);
}

#[tokio::test]
async fn a_machine_that_booted_a_release_too_old_for_its_config_is_refused() {
    let old = |machine: &mut talforge_sim::Machine| machine.release = "v1.11.6".parse().unwrap();
    let lab = Lab::with(Draft::new("cp-1", "v1.14.1", "v1.35.2"), Default::default(), old).await;
    assert_says(&lab.operator.fail(Up).await, "it runs Talos v1.11.6, which would refuse the config made for v1.14.1");
}

#[tokio::test]
async fn without_a_cni_it_waits_only_until_the_nodes_are_registered() {
    let legacy = ("v1.12.6", "cluster: {network: {cni: {name: none}}}");
    let documents = ("v1.14.1", "{apiVersion: v1alpha1, kind: KubeFlannelCNIConfig, $patch: delete}");
    for (talos, fragment) in [legacy, documents] {
        let mut draft = Draft::new("cp-1 w-1", talos, "v1.35.2");
        draft.fragment("controlplane/cni", fragment);
        let lab = Lab::bare(draft).await;
        lab.run(Up).await;
        assert!(!lab.sim.node("w-1").state().status.is_ready());
        assert_eq!(lab.get("/api/v1/nodes").await["items"].as_array().unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_firewalled_worker_gets_its_config_directly_and_is_then_reached_through_a_control_plane() {
    let mut lab = Lab::bare(Draft::new("cp-1 w-1", "v1.13.9", "v1.35.2")).await;
    lab.edit().set_on("w-1", "via", "[cp-1]");
    lab.sim.node("w-1").inject(Fault::Firewalled);
    lab.run(Up).await;
    assert_ready(&lab);
    let calls: Vec<_> = lab.sim.calls().into_iter().filter(|call| call.node == "w-1").collect();
    assert!(calls.iter().all(|call| call.authenticated == call.proxy.is_some()), "{calls:?}");
}

#[tokio::test]
async fn a_control_plane_whose_etcd_is_too_old_to_join_is_not_installed() {
    let mut draft = Draft::new("cp-1 cp-2", "v1.14.1", "v1.35.2");
    draft.set("contract", "v1.13").set_on("cp-2", "talos", "v1.13.9");
    let (lab, refusal) = (Lab::bare(draft).await, "cp-2: its etcd 3.6 cannot join members that run 3.7");
    assert_says(&lab.operator.fail(Up).await, refusal);
    lab.provision(|name| name == "cp-1").await;
    assert_says(&lab.operator.fail(Apply).await, refusal);
}
