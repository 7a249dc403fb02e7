//! A bring-up that goes wrong says why at once, and goes on when the project is mended.

use talforge_api::{EtcdData, Reset, Wipe};
use talforge_sim::Fault;

use super::fixture::running;
use super::lab::Command::{self, Apply, ResetAll, Up};
use super::lab::{Draft, Lab, assert_says, transcript};
use crate::observe::State;
use crate::{Permission, Request, plan};

fn assert_ready(lab: &Lab) {
    assert!(lab.sim.nodes().all(|node| node.state().status.is_ready()));
    assert_eq!(lab.sim.etcd().bootstraps, 1);
}

/// The message of a run that has to end before its time is up.
async fn ends_early(lab: &Lab, command: Command) -> String {
    let message = lab.operator.brisk().fail(command).await;
    assert!(!message.contains("still stuck"), "{message}");
    message
}

#[tokio::test]
async fn a_disk_that_the_machine_lacks_is_refused_and_the_right_one_is_named() {
    for talos in ["v1.7.7", "v1.13.9", "v1.14.1"] {
        let kubernetes = if talos == "v1.7.7" { "v1.30.3" } else { "v1.35.2" };
        let disks = |machine: &mut talforge_sim::Machine| machine.disks = vec!["/dev/vda,size:500GB".to_owned()];
        let mut lab = Lab::with(Draft::new("cp-1", talos, kubernetes), Default::default(), disks).await;
        assert_says(&lab.operator.fail(Up).await, "/dev/vda (500 GB");
        assert_eq!(lab.changes(), [""; 0]);
        lab.edit().set("disk", "/dev/vda");
        assert_says(&transcript(&lab.run(Up).await), "erase /dev/vda (500 GB");
    }
}

#[tokio::test]
async fn mending_a_machine_that_has_not_installed_is_an_install() {
    for founded in [false, true] {
        let mut lab = Lab::bare(Draft::new("cp-1 w-1", "v1.14.1", "v1.35.2")).await;
        let stuck = if founded { "w-1" } else { "cp-1" };
        if founded {
            lab.provision(|name| name == "cp-1").await;
        }
        lab.edit().set_on(stuck, "image", "registry.example/missing:v1.14.1");
        assert_says(&ends_early(&lab, Up).await, "not found");

        lab.edit().unset("image");
        let plan = lab.operator.plan(Apply).await;
        assert!(plan.steps().any(|step| step.node == stuck && step.allow.contains(&Permission::Install)));
        assert_says(&transcript(&plan), "Talos is not installed yet: this erases /dev/sda (");
        lab.run(Apply).await;
        assert_ready(&lab);
    }
}

#[tokio::test]
async fn a_machine_that_has_not_installed_is_reset_by_a_reboot() {
    let lab = Lab::bare(Draft::new("cp-1", "v1.14.1", "v1.35.2")).await;
    lab.sim.node("cp-1").inject(Fault::MissingInstaller);
    ends_early(&lab, Up).await;
    lab.run(ResetAll).await;
    assert!(!lab.sim.node("cp-1").state().configured);
}

#[tokio::test]
async fn an_older_talos_that_gives_up_its_install_is_seen_to_come_back() {
    let lab = Lab::bare(Draft::new("cp-1", "v1.13.9", "v1.35.2")).await;
    lab.sim.node("cp-1").inject(Fault::MissingInstaller);
    assert_says(&ends_early(&lab, Up).await, "installer");
}

#[tokio::test]
async fn a_disk_key_that_the_machine_cannot_make_is_named_and_mended() {
    let state = |key| {
        format!(
            "{{apiVersion: v1alpha1, kind: VolumeConfig, name: STATE, encryption: {{provider: luks2, keys: [{key}]}}}}"
        )
    };
    for (talos, installed) in [("v1.13.9", false), ("v1.14.1", false), ("v1.14.1", true)] {
        let mut draft = Draft::new("cp-1", talos, "v1.35.2");
        draft.fragment("all/state", &state("{slot: 0, nodeID: {}}"));
        let mut lab = Lab::with(draft, Default::default(), |machine| {
            (machine.uuid, machine.installed) = ("00000000-0000-4000-8000-000000000011".to_owned(), installed);
        })
        .await;
        assert_says(&ends_early(&lab, Up).await, "entropy check failed");
        assert_says(&ends_early(&lab, ResetAll).await, "mend the key");

        lab.edit().fragment("all/state", &state("{slot: 0, static: {passphrase: another}}"));
        assert_says(&transcript(&lab.run(Apply).await), "it has yet to make its volume STATE");
        assert_ready(&lab);
    }
}

#[tokio::test]
async fn a_blocked_time_server_is_named_and_mended_before_the_bootstrap() {
    let mut lab = Lab::bare(Draft::new("cp-1 w-1", "v1.13.9", "v1.35.2")).await;
    lab.sim.node("cp-1").inject(Fault::BlockTime);
    assert_says(&ends_early(&lab, Up).await, "time");
    lab.edit().fragment("controlplane/time", "machine: {time: {servers: [ntp.example.com]}}");
    assert_says(&transcript(&lab.operator.plan(Up).await), "cp-1: its config is not the project's");
    lab.run(Apply).await;
    assert_ready(&lab);
}

#[tokio::test]
async fn no_second_bootstrap_follows_while_etcd_pulls_its_image() {
    for talos in ["v1.12.6", "v1.14.1"] {
        let lab = Lab::bare(Draft::new("cp-1", talos, "v1.35.2")).await;
        lab.sim.node("cp-1").inject(Fault::SlowPull);
        tokio::select! {
            () = lab.sim.until(|| lab.sim.calls().iter().any(|call| call.method == "Bootstrap" && call.refusal.is_none())) => {}
            _ = lab.operator.run(Up) => panic!("it ended without its image"),
        }
        assert_says(&lab.operator.impatient().fail(Up).await, "cp-1: cannot wait until it is Ready");
        lab.sim.node("cp-1").heal();
        lab.run(Up).await;
        assert_ready(&lab);
    }
}

#[tokio::test]
async fn control_planes_that_gave_up_waiting_are_bootstrapped_and_rebooted_to_join() {
    let lab = Lab::bare(Draft::new("cp-1 cp-2 cp-3", "v1.13.9", "v1.35.2")).await;
    ["cp-1", "cp-2"].iter().for_each(|name| lab.sim.node(name).inject(Fault::JoinTimeout));
    lab.run(Up).await;
    assert_ready(&lab);
    let reboots: Vec<_> = lab.changes().into_iter().filter(|call| call.contains("Reboot")).collect();
    assert!(matches!(&reboots[..], [only] if only.starts_with("cp-2")), "{reboots:?}");
}

#[tokio::test]
async fn no_empty_cluster_is_founded_over_one_that_ran_before() {
    let lab = Lab::running(Draft::new("cp-1 w-1", "v1.13.9", "v1.35.2")).await;
    let (node, (cluster, _)) = (lab.sim.node("cp-1"), lab.operator.open(Up));
    let (boots, lose_etcd) = (node.state().boots, Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral });
    cluster.machine("cp-1").unwrap().client().reset(lose_etcd).await.unwrap();
    lab.sim.until(|| node.state().boots > boots && !node.state().busy).await;

    for operator in [lab.operator.clone(), lab.operator.picking("cp-1")] {
        assert_says(&operator.fail(Up).await, "restore it with `talforge etcd recover`");
    }
    assert_says(&transcript(&lab.operator.plan(Apply).await), "skipped: no control plane has etcd data");
    assert_eq!(lab.sim.etcd().bootstraps, 1);
    lab.run(ResetAll).await;
    lab.run(Up).await;
}

#[test]
fn a_control_plane_that_is_still_booting_has_not_lost_its_data() {
    let draft = Draft::new("cp-1 w-1", "v1.13.9", "v1.35.2");
    let mut seen = running(&draft);
    let silent = crate::KubeError::Silent { endpoint: "https://lab".into(), reason: "timed out".into() };
    (seen.etcd, seen.kubernetes, seen.earlier_life) = (None, Err(silent), Some("w-1: a sign".to_owned()));
    for (data, refusals) in [(EtcdData::Unknown("booting".to_owned()), 0), (EtcdData::Empty, 1)] {
        let State::Configured(machine) = &mut seen.nodes[0].state else { unreachable!() };
        machine.etcd_data = Some(data);
        assert_eq!(plan(&Request::Up { targets: draft.targets(), wait: None }, &seen).refusals.len(), refusals);
    }
}
