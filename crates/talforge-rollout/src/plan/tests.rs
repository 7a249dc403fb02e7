//! The planner alone: a cluster that runs one project, and the plan that takes it to another.

mod flags;
mod folded;
mod forecast;
mod hazards;

use insta::assert_snapshot;
use talforge_api::Stage;

use super::{Plan, Request, plan};
use crate::Observation;
use crate::kubernetes::{DeprecatedApi, Note, Pending};
use crate::observe::State;
use crate::tests::fixture::running;
use crate::tests::lab::{Draft, assert_says, transcript};

const CUSTOM: &str = "c9078f9419961640c712a8bf2bb9174933dfcf1da383fd8ea2b7dc21493f8bac";

fn apply(draft: &Draft, seen: &Observation) -> Plan {
    plan(&Request::Apply { targets: draft.targets(), outage: false }, seen)
}

fn after_edit(mut draft: Draft, edit: impl FnOnce(&mut Draft) -> &mut Draft) -> String {
    let seen = running(&draft);
    transcript(&apply(edit(&mut draft), &seen))
}

fn pair(talos: &str, kubernetes: &str) -> Draft {
    Draft::new("cp-1 w-1", talos, kubernetes)
}

/// The titles of the stages, each with its first step.
fn outline(plan: &Plan) -> String {
    assert_eq!(plan.refusals, []);
    plan.stages.iter().map(|stage| format!("{}: {}\n", stage.steps[0].node, stage.steps[0].action)).collect()
}

#[test]
fn a_cluster_that_runs_its_project_has_an_empty_plan() {
    for (talos, kubernetes) in [("v1.3.7", "v1.26.3"), ("v1.11.6", "v1.34.1"), ("v1.14.1", "v1.37.0")] {
        assert_eq!(after_edit(pair(talos, kubernetes), |draft| draft), "");
    }
}

#[test]
fn talos_and_kubernetes_take_turns_so_that_every_state_is_supported() {
    let mut draft = Draft::new("cp-1", "v1.11.6", "v1.30.5");
    let seen = running(&draft);
    assert_snapshot!(outline(&apply(draft.set("talos", "v1.14.1").set("kubernetes", "v1.32.4"), &seen)), @r"
    cp-1: save a snapshot of etcd
    cp-1: upgrade Talos from v1.11.6 to v1.12.6
    cp-1: pull kube-apiserver, kube-controller-manager, kube-scheduler, kubelet
    cp-1: upgrade kube-apiserver from v1.30.5 to v1.31.4
    cp-1: upgrade kube-controller-manager from v1.30.5 to v1.31.4
    cp-1: upgrade kube-scheduler from v1.30.5 to v1.31.4
    cp-1: upgrade kube-proxy from v1.30.5 to v1.31.4
    cp-1: upgrade kubelet from v1.30.5 to v1.31.4
    cp-1: sync the bootstrap manifests
    cp-1: upgrade Talos from v1.12.6 to v1.13.9
    cp-1: pull kube-apiserver, kube-controller-manager, kube-scheduler, kubelet
    cp-1: upgrade kube-apiserver from v1.31.4 to v1.32.4
    cp-1: upgrade kube-controller-manager from v1.31.4 to v1.32.4
    cp-1: upgrade kube-scheduler from v1.31.4 to v1.32.4
    cp-1: upgrade kube-proxy from v1.31.4 to v1.32.4
    cp-1: upgrade kubelet from v1.31.4 to v1.32.4
    cp-1: sync the bootstrap manifests
    cp-1: upgrade Talos from v1.13.9 to v1.14.1
    cp-1: change the config
    ");
}

#[test]
fn apis_that_an_upgrade_removes_are_notices_outside_the_digest() {
    let mut draft = pair("v1.14.1", "v1.34.1");
    let mut seen = running(&draft);
    draft.set("kubernetes", "v1.36.3");
    let digest = apply(&draft, &seen).digest;
    let mut notices = |answer| {
        seen.deprecated = Some(answer);
        let plan = apply(&draft, &seen);
        assert_eq!((&plan.digest, plan.refusals.len()), (&digest, 0));
        plan.notices.iter().map(|notice| format!("{notice}\n")).collect::<String>()
    };
    let apis = [35, 36, 37].map(|minor| DeprecatedApi { removed_in: minor, name: format!("things of a/v{minor}") });
    assert_snapshot!(notices(Ok(apis.into())), @r"
    Kubernetes v1.35 removes things of a/v35, which a client has requested
    Kubernetes v1.36 removes things of a/v36, which a client has requested
    ");
    let refusal = crate::KubeError::Refused { code: 403, message: "forbidden".into() };
    assert_snapshot!(notices(Err(refusal)), @"it is not known whether clients use APIs that are removed: Kubernetes refused a request (403): forbidden");
}

#[test]
fn control_planes_go_one_at_a_time_with_the_leader_last_and_workers_in_batches() {
    let mut draft = Draft::new("cp-1 cp-2 cp-3 w-1 w-2 w-3", "v1.14.1", "v1.35.2");
    draft.set("maxUnavailable", 2).set_on("w-1", "maxUnavailable", 1);
    let fragment = "{apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {LEVEL: debug}}";
    assert_snapshot!(after_edit(draft, |draft| draft.fragment("all/env", fragment)), @r"
    Config: control planes, one at a time
      cp-2  change the config (reboots)
              + EnvironmentConfig:
              +     apiVersion: v1alpha1
              +     kind: EnvironmentConfig
              +     variables:
              +       LEVEL: debug
              ! needs a reboot: EnvironmentConfig
      cp-3  change the config (reboots)
              as on cp-2
      cp-1  change the config (reboots)
              as on cp-2
    Config
      w-1   change the config (reboots)
              + EnvironmentConfig:
              +     apiVersion: v1alpha1
              +     kind: EnvironmentConfig
              +     variables:
              +       LEVEL: debug
              ! needs a reboot: EnvironmentConfig
    Config: workers, 2 at a time
      w-2   change the config (reboots)
              + EnvironmentConfig:
              +     apiVersion: v1alpha1
              +     kind: EnvironmentConfig
              +     variables:
              +       LEVEL: debug
              ! needs a reboot: EnvironmentConfig
      w-3   change the config (reboots)
              as on w-2
    needs reboot
    ");
}

#[test]
fn images_stay_at_the_running_versions_until_their_own_step() {
    for talos in ["v1.12.6", "v1.14.1"] {
        let mut draft = pair(talos, "v1.34.1");
        let seen = running(&draft);
        let plan =
            apply(draft.set("kubernetes", "v1.35.2").fragment("all/san", "machine: {certSANs: [a.example]}"), &seen);
        let configs = plan.steps().filter(|step| step.node == "cp-1").filter_map(|step| match &step.action {
            super::Action::Configure { config, .. } | super::Action::UpgradeComponent { config, .. } => {
                Some(config.0.to_yaml())
            }
            _ => None,
        });
        let configs: Vec<_> = configs.collect();
        assert_eq!(
            configs.iter().map(|config| config.matches(":v1.35.2").count()).collect::<Vec<_>>(),
            [0, 1, 2, 3, 4, 5]
        );
        assert_eq!(configs[5], draft.targets().get("cp-1").unwrap().config.to_yaml());
    }
}

#[test]
fn what_runs_counts_and_not_what_the_config_claims() {
    let draft = pair("v1.13.9", "v1.35.2");
    let mut seen = running(&draft);
    seen.nodes[1].kube.as_mut().unwrap().kubelet = "v1.34.1".to_owned();
    let State::Configured(machine) = &mut seen.nodes[0].state else { unreachable!() };
    machine.release = "v1.13.2".parse().unwrap();
    seen.kubernetes.as_mut().unwrap().proxy_image = Some("registry.k8s.io/kube-proxy:v1.34.1".to_owned());
    assert_snapshot!(outline(&apply(&draft, &seen)), @r"
    cp-1: save a snapshot of etcd
    cp-1: upgrade Talos from v1.13.2 to v1.13.9
    w-1: pull kubelet
    w-1: upgrade kubelet from v1.34.1 to v1.35.2
    cp-1: sync the bootstrap manifests
    ");
}

#[test]
fn a_lagging_kubelet_that_is_left_out_holds_the_api_server_back() {
    let mut draft = pair("v1.12.6", "v1.34.1");
    let mut seen = running(draft.set_on("w-1", "kubernetes", "v1.31.4"));
    seen.nodes[1].state = State::Silent("it does not answer".to_owned());
    let plan = transcript(&apply(draft.unset("kubernetes").set("kubernetes", "v1.35.2"), &seen));
    assert_says(
        &plan,
        "refused: cp-1: kube-apiserver cannot go from v1.34.1 to v1.35.2: v1.35.2 is too far from kubelet v1.31.4 on w-1",
    );
}

#[test]
fn kubernetes_does_not_go_back_a_minor() {
    assert_says(&after_edit(pair("v1.13.9", "v1.35.2"), |draft| draft.set("kubernetes", "v1.34.1")), "no way back");
    assert_says(
        &after_edit(pair("v1.13.9", "v1.35.2"), |draft| draft.set("kubernetes", "v1.35.1")),
        "needs downgrade\n",
    );
}

#[test]
fn a_downgrade_sends_the_config_first() {
    let mut draft = Draft::new("cp-1", "v1.13.9", "v1.34.1");
    let seen = running(draft.set("contract", "v1.11"));
    assert_snapshot!(outline(&apply(draft.set("talos", "v1.11.6"), &seen)), @r"
    cp-1: change the config
    cp-1: save a snapshot of etcd
    cp-1: downgrade Talos from v1.13.9 to v1.12.6
    cp-1: downgrade Talos from v1.12.6 to v1.11.6
    ");
}

#[test]
fn an_upgrade_keeps_the_schematic_and_never_drops_one_unasked() {
    let mut draft = pair("v1.12.6", "v1.34.1");
    let seen = running(draft.set("schematic", CUSTOM));
    let plan = serde_json::to_string(&apply(draft.set("talos", "v1.14.1"), &seen)).unwrap();
    assert_says(&plan, &format!("/metal-installer/{CUSTOM}:v1.13.9"));
    assert_says(
        &transcript(&apply(draft.unset("schematic"), &seen)),
        &format!("set `schematic: {CUSTOM}` to keep them"),
    );
    assert_ne!(apply(&draft, &seen).refusals, []);
}

#[test]
fn a_new_schematic_reinstalls_the_same_release() {
    let plan = after_edit(pair("v1.13.9", "v1.34.1"), |draft| draft.set_on("w-1", "schematic", CUSTOM));
    assert_says(&plan, "w-1   reinstall Talos v1.13.9 (reboots)");
    assert_says(&plan, "its schematic changes from 376567988ad3 to c9078f941996");
}

#[test]
fn losing_a_static_hostname_is_a_rename() {
    for talos in ["v1.11.6", "v1.14.1"] {
        let plan = after_edit(pair(talos, "v1.34.1"), |draft| draft.set_on("w-1", "hostname", false));
        assert_says(&plan, "its hostname changes from w-1 to one that Talos or DHCP picks");
        assert_says(&plan, "needs rename\n");
    }
}

#[test]
fn a_new_layout_renames_nothing_and_drops_no_key() {
    let mut draft = pair("v1.14.1", "v1.34.1");
    let seen = running(draft.set("contract", "v1.11"));
    let plan = apply(draft.set("contract", "v1.14"), &seen);
    assert_eq!(crate::Permission::list(plan.allow.iter().copied()), "reboot");
    let text = format!("{}{}", transcript(&plan), serde_json::to_string(&plan).unwrap());
    for part in crate::tests::lab::SECRETS
        .parts()
        .iter()
        .filter(|part| !part.text.is_empty() && !part.text.contains("CERTIFICATE"))
    {
        assert!(part.text.lines().filter(|line| !line.starts_with("-----")).all(|line| !text.contains(line)));
    }
}

#[test]
fn replacing_the_encryption_key_needs_its_own_word() {
    let other = "cluster: {secretboxEncryptionSecret: bm90IHRoZSBrZXkgdGhhdCBldGNkIHdhcyBmZWQgYnk=}";
    let plan = after_edit(pair("v1.13.9", "v1.34.1"), |draft| draft.fragment("controlplane/key", other));
    assert_snapshot!(plan, @r"
    Config
      cp-1  change the config
              ~ cluster.secretboxEncryptionSecret: a secret changes
              ! drops the secretbox key `key2`: Secrets that were written with it become unreadable
    needs drop-key
    ");
}

#[test]
fn settings_that_are_only_on_the_node_come_first_and_free_text_among_them_is_hidden() {
    let mut draft = Draft::new("cp-1", "v1.11.6", "v1.34.1");
    draft.set("ignore", "[unknown-flag]");
    let seen =
        running(draft.fragment("all/a", "machine: {certSANs: [old.example], kubelet: {extraArgs: {token: hunter2}}}"));
    let plan = apply(draft.fragment("all/a", "machine: {install: {extraKernelArgs: [quiet]}}"), &seen);
    assert_snapshot!(transcript(&plan), @r"
    Config
      cp-1  change the config
              - machine.certSANs[0]: <redacted>
              - machine.kubelet.extraArgs.token: <redacted>
              + machine.install.extraKernelArgs[0]: quiet
              ! old values that may have been secrets are masked; --show-old-values shows them
              ! settings marked - exist only on the node, and are removed
              ! machine.install.extraKernelArgs waits for the next upgrade
    ");
}

#[test]
fn two_members_cannot_take_a_reboot() {
    let seen = running(&Draft::new("cp-1 cp-2", "v1.13.9", "v1.34.1"));
    assert_says(&transcript(&plan(&Request::Reboot { power_cycle: false }, &seen)), "refused: etcd has two members");
}

#[test]
fn a_step_that_an_earlier_run_began_comes_first() {
    let mut draft = Draft::new("cp-1 cp-2 cp-3", "v1.13.9", "v1.34.1");
    let mut seen = running(&draft);
    let note = |boot_id: &str| Note {
        step: Pending::Upgrade,
        boot_id: boot_id.to_owned(),
        cordoned: true,
        ready: true,
        ..Note::default()
    };
    seen.nodes[0].kube.as_mut().unwrap().note = Some(note("an earlier boot"));
    assert_eq!(outline(&apply(&draft, &seen)), "cp-1: finish the step that an earlier run began\n");
    // The new release may be on its disk, although the project has gone back.
    seen.nodes[0].kube.as_mut().unwrap().note = Some(note("boot"));
    assert_eq!(outline(&apply(&draft, &seen)), "cp-1: reinstall Talos v1.13.9\n");
    assert!(outline(&apply(draft.set("talos", "v1.14.1"), &seen)).starts_with("cp-1: upgrade Talos"));
    seen.nodes[0].selected = false;
    assert_says(&transcript(&apply(&draft, &seen)), "refused: cp-1: an earlier run left a step unfinished here");
}

#[test]
fn a_node_that_a_step_broke_gets_the_mended_config_before_it_is_waited_for() {
    let mut draft = pair("v1.13.9", "v1.34.1");
    let mut seen = running(draft.fragment("worker/env", "machine: {env: {BAD: value}}"));
    let note =
        Note { step: Pending::Config, boot_id: "earlier".to_owned(), cordoned: true, ready: true, ..Note::default() };
    seen.nodes[1].kube.as_mut().unwrap().note = Some(note);
    let State::Configured(machine) = &mut seen.nodes[1].state else { unreachable!() };
    machine.status.stage = Stage::Booting;
    let plan = outline(&apply(draft.fragment("worker/env", ""), &seen));
    assert_eq!(plan, "w-1: change the config\nw-1: finish the step that an earlier run began\n");
}

#[test]
fn the_digest_follows_the_configs_and_not_the_leader() {
    let mut draft = Draft::new("cp-1 cp-2 cp-3", "v1.13.9", "v1.34.1");
    let mut seen = running(&draft);
    let secret = |password| {
        format!("machine: {{registries: {{config: {{r.example: {{auth: {{username: me, password: {password}}}}}}}}}}}")
    };
    let reviewed = apply(draft.fragment("all/auth", &secret("first-password")), &seen);
    seen.etcd.as_mut().unwrap().members.iter_mut().for_each(|member| member.leader = member.id == 2);
    assert_eq!(apply(&draft, &seen).digest, reviewed.digest);
    let changed = apply(draft.fragment("all/auth", &secret("other-password")), &seen);
    assert!(!transcript(&changed).contains("other-password"));
    assert_ne!(changed.digest, reviewed.digest);
}

#[test]
fn a_reset_says_when_the_machine_will_not_come_back_in_maintenance_mode() {
    use talforge_config::Platform;
    let said = |platform, source: Option<&str>, whole_disk| {
        let mut seen = running(&pair("v1.11.6", "v1.34.1"));
        seen.nodes[0].selected = false;
        let State::Configured(worker) = &mut seen.nodes[1].state else { unreachable!() };
        (worker.platform, worker.config_source) = (Some(platform), source.map(str::to_owned));
        let plan = plan(&Request::Reset { whole_disk, everything: false, unlisted: Vec::new() }, &seen);
        [plan.notices, plan.refusals].map(|notices| notices.iter().map(ToString::to_string).collect::<String>())
    };
    let ours = Some("http://10.0.0.2:8080/config/0123456789abcdef0123456789abcdef");
    assert_eq!(said(Platform::Metal, None, false), ["", ""]);
    assert_eq!(said(Platform::Metal, ours, true), ["", ""]);
    assert_says(&said(Platform::Metal, ours, false)[1], "reset it with --wipe-system-disk");
    assert_says(&said(Platform::Metal, Some("http://matchbox/a"), false)[0], "it will get a config from there again");
    assert_says(&said(Platform::Aws, None, false)[0], "if aws still has user data for it");
}

#[test]
fn a_control_plane_that_has_its_config_and_has_not_joined_is_waited_for() {
    let draft = Draft::new("cp-1 cp-2", "v1.13.9", "v1.33.4");
    let mut seen = running(&draft);
    seen.etcd.as_mut().unwrap().members.pop();
    let State::Configured(second) = &mut seen.nodes[1].state else { unreachable!() };
    second.etcd_data = Some(talforge_api::EtcdData::Empty);
    assert_says(&outline(&apply(&draft, &seen)), "cp-2: wait until it is running");
}
