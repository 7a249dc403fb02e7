use serde_json::{Value, json};

use super::*;
use crate::client::StaticPodStatus;
use crate::log::tests::{APPLY, ATTEMPT, failed_pull, log};
use crate::proto::specs::{InstallPhase, UnattendedInstallStatus};
use crate::{Component, Condition, MachineStatus, Service, Stage};

const NO_NODE: (&str, &str) = ("nodeReady", "node \"cp-1\" status is not available yet");
const NO_SERVICES: (&str, &str) = ("services", "kubelet not running, etcd not running");

fn at(stage: Stage, unmet: &[(&str, &str)]) -> Sight {
    let unmet = unmet.iter().map(|(name, reason)| Condition { name: (*name).into(), reason: (*reason).into() });
    let unmet: Vec<_> = unmet.collect();
    Sight { status: MachineStatus { stage, ready: unmet.is_empty(), unmet }, ..Sight::default() }
}

fn installing(phase: InstallPhase, error: &str) -> Sight {
    let install = UnattendedInstallStatus { phase: phase.into(), error: error.to_owned(), image: String::new() };
    Sight { install: Some(install), ..at(Stage::Booting, &[NO_SERVICES, NO_NODE]) }
}

fn with_service(stage: Stage, id: &str, state: &str, message: &str) -> Sight {
    let service = Service { id: id.into(), state: state.into(), message: message.into(), ..Service::default() };
    let (etcd_image, kubelet_image) = (Some("k8s.io/etcd:3".to_owned()), Some("k8s.io/kubelet:1".to_owned()));
    Sight { services: vec![service], etcd_image, kubelet_image, ..at(stage, &[NO_SERVICES, NO_NODE]) }
}

fn pod(component: Component, ready: bool, mut container: Value) -> StaticPodStatus {
    container["name"] = component.name().into();
    let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
    let status = json!({"conditions": [condition], "containerStatuses": [container]});
    StaticPodStatus::read(&format!("kube-system/{}-cp-1", component.name()), &status).unwrap()
}

fn ready(component: Component) -> StaticPodStatus {
    pod(component, true, json!({"state": {"running": {}}}))
}

fn crashed(component: Component, restarts: u32, code: i64, minute_of_end: u32) -> StaticPodStatus {
    let end = format!("2026-12-25T16:{minute_of_end}:05Z");
    let exit = json!({"exitCode": code, "startedAt": "2026-12-25T16:20:00Z", "finishedAt": end});
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    pod(component, false, json!({"restartCount": restarts, "state": state, "lastState": {"terminated": exit}}))
}

fn with_pods(pods: Vec<StaticPodStatus>) -> Sight {
    Sight { pods, ..at(Stage::Running, &[("staticPods", "a pod is not ready")]) }
}

/// The outlook after looks that are a minute apart, with a grace of two.
fn outlook(lines: &[&str], sights: impl IntoIterator<Item = Sight>) -> Outlook {
    let mut watch = Watch { log: log(lines), ..Watch::new(Readiness::Ready, Watch::GRACE) };
    let start = Instant::now();
    let mut last = Outlook::Reached;
    for (minute, sight) in (0..).zip(sights) {
        assert!(!matches!(last, Outlook::Hopeless(_)), "too early: {last:?}");
        last = watch.judge(&sight, start + Duration::from_secs(60 * minute)).0;
    }
    last
}

/// The outlook once the same sight has lasted for the grace.
fn lasting(lines: &[&str], sight: impl Fn() -> Sight) -> Outlook {
    outlook(lines, [sight(), sight(), sight()])
}

fn waiting(text: &str) -> Outlook {
    let (doing, why) = text.split_once(": ").unwrap_or((text, ""));
    Outlook::Waiting(Awaited::new(doing, why))
}

fn hopeless(text: &str) -> Outlook {
    Outlook::Hopeless(text.to_owned())
}

fn is_hopeless(outlook: &Outlook) -> bool {
    matches!(outlook, Outlook::Hopeless(_))
}

#[test]
fn a_control_plane_runs_only_once_every_enabled_component_is_ready() {
    use Component::*;
    let sight = |pods| Sight { enabled: vec![ApiServer, Scheduler], pods, ..at(Stage::Running, &[]) };
    assert!(!sight(vec![]).has_reached(Readiness::Running));
    assert_eq!(
        sight(vec![ready(ApiServer)]).describe().to_string(),
        "waiting for its static pods: kube-scheduler is not ready"
    );
    assert!(sight(vec![ready(ApiServer), ready(Scheduler)]).has_reached(Readiness::Ready));
    assert!(Sight { pods_are_hidden: true, ..sight(vec![]) }.has_reached(Readiness::Ready));
}

#[test]
fn each_readiness_asks_for_more() {
    use Readiness::*;
    let reached = |sight: Sight| [Configured, Running, Registered, Ready].into_iter().rfind(|r| sight.has_reached(*r));
    assert_eq!(reached(at(Stage::Rebooting, &[])), Some(Configured));
    assert_eq!(reached(at(Stage::Running, &[NO_SERVICES])), Some(Configured));
    assert_eq!(reached(at(Stage::Running, &[NO_NODE])), Some(Running));
    assert_eq!(reached(Sight { has_node: true, ..at(Stage::Running, &[NO_NODE]) }), Some(Registered));
    assert_eq!(reached(at(Stage::Running, &[])), Some(Ready));
}

#[test]
fn an_install_without_a_disk_is_hopeless_unless_one_turns_up() {
    let no_disk = || installing(InstallPhase::Pending, "no disk matched the selector");
    assert_eq!(outlook(&[], [no_disk()]), waiting("installing: no disk matched the selector"));
    assert_eq!(lasting(&[], no_disk), hopeless("Talos cannot be installed: no disk matched the selector"));
    assert_eq!(outlook(&[], [no_disk(), no_disk(), installing(InstallPhase::Installing, "")]), waiting("installing"));
}

#[test]
fn a_missing_installer_is_found_in_the_log_unless_the_config_is_newer() {
    let missing = failed_pull("lab/missing:v1", "lab/missing:v1: not found");
    let under_way = || installing(InstallPhase::Installing, "");
    let reason = r#"the install failed: failed to pull image "lab/missing:v1": failed to resolve reference "lab/missing:v1": lab/missing:v1: not found"#;
    assert_eq!(lasting(&[APPLY, ATTEMPT, &missing], under_way), hopeless(reason));
    assert_eq!(outlook(&[APPLY, &missing], [at(Stage::Installing, &[])]), hopeless(reason));

    assert_eq!(lasting(&[ATTEMPT, &missing, APPLY, ATTEMPT], under_way), waiting("installing"));
    assert_eq!(lasting(&[ATTEMPT, &missing, "running Talos installer v1.14.1"], under_way), waiting("installing"));
    let busy = failed_pull("lab/installer:v1", "503 Service Unavailable");
    assert!(!is_hopeless(&lasting(&[ATTEMPT, &busy], under_way)));
    assert!(!is_hopeless(&lasting(&[&busy], || at(Stage::Installing, &[]))));
}

#[test]
fn an_installer_that_keeps_failing_is_quoted() {
    let lines = [ATTEMPT, "the disk is too small", ATTEMPT, "the disk is too small", ATTEMPT];
    let outlook = lasting(&lines, || installing(InstallPhase::Installing, ""));
    assert_eq!(outlook, hopeless("the install failed: the disk is too small"));
}

#[test]
fn a_service_is_blamed_only_for_its_own_image() {
    let denied = failed_pull("k8s.io/etcd:3", "403 Forbidden");
    let preparing = |id| move || with_service(Stage::Booting, id, "Preparing", "Running pre state");
    assert!(is_hopeless(&lasting(&[&denied], preparing("etcd"))));
    assert!(!is_hopeless(&lasting(&[&denied], preparing("kubelet"))));
    assert!(is_hopeless(&lasting(&[&failed_pull("k8s.io/kubelet:1", "401 Unauthorized")], preparing("kubelet"))));
    assert_eq!(lasting(&[], preparing("etcd")), waiting("waiting to join etcd: Running pre state"));
}

#[test]
fn an_etcd_that_has_stopped_is_hopeless_at_any_stage() {
    let restore = "Failed to run pre stage: error verifying snapshot: invalid database";
    assert_eq!(
        outlook(&[], [with_service(Stage::Running, "etcd", "Failed", restore)]),
        hopeless(&format!("the restore of etcd failed: {restore}"))
    );
    assert_eq!(
        lasting(&[], || with_service(Stage::Running, "etcd", "Finished", "Bootstrap requested")),
        hopeless("etcd was stopped, and starts again only after a reboot: Bootstrap requested")
    );
    let gave_up = || with_service(Stage::Booting, "etcd", "Failed", "failed to build initial etcd cluster");
    assert!(is_hopeless(&lasting(&[], gave_up)));
    let bootstrapped = with_service(Stage::Running, "etcd", "Preparing", "Running pre state");
    assert!(!is_hopeless(&outlook(&[], [gave_up(), gave_up(), bootstrapped])));
}

#[test]
fn a_blocked_time_server_is_named_unless_the_boot_goes_on_without() {
    let line = r#"[talos] time query error {"controller": "time.SyncController", "server": "10.5.0.9", "error": "i/o timeout"}"#;
    let unsynced = || at(Stage::Booting, &[("time", "time is not synced"), NO_SERVICES]);
    assert_eq!(
        lasting(&[line], unsynced),
        hopeless("it reaches no time server: time is not synced: 10.5.0.9: i/o timeout")
    );
    assert!(!is_hopeless(&lasting(&[line], || Sight { time_is_optional: true, ..unsynced() })));
}

#[test]
fn a_failed_volume_or_boot_task_is_hopeless() {
    let failed_volumes = vec![("EPHEMERAL".to_owned(), "no key opens it".to_owned())];
    let locked = || Sight { failed_volumes: failed_volumes.clone(), ..at(Stage::Booting, &[NO_SERVICES]) };
    assert_eq!(lasting(&[], locked), hopeless("the volume EPHEMERAL failed: no key opens it"));

    let task = "[talos] task writeUserFiles (1/1): writeUserFiles failed, rebooting in 35 minutes. error:";
    let lines = [task, "1 error occurred:", "\t* file must exist: \"/etc/x\"", "[talos] adjusting time"];
    assert_eq!(
        lasting(&lines, || at(Stage::Booting, &[NO_SERVICES])),
        hopeless("its boot has stopped: writeUserFiles failed: 1 error occurred: * file must exist: \"/etc/x\"")
    );
}

#[test]
fn a_crash_loop_needs_quick_crashes_of_its_own_during_the_wait() {
    use Component::*;
    let api_server = |restarts: [u32; 3], code, end| {
        outlook(&[], restarts.map(|restarts| with_pods(vec![crashed(ApiServer, restarts, code, end)])))
    };
    assert_eq!(
        api_server([1, 3, 4], 1, 20),
        hopeless("kube-apiserver keeps crashing: it exited with status 1, and has been restarted 4 times")
    );
    assert!(!is_hopeless(&api_server([0, 1, 2], 1, 20)), "a few restarts");
    assert!(!is_hopeless(&api_server([6, 6, 6], 1, 20)), "a long back-off");
    assert!(!is_hopeless(&api_server([6, 1, 3], 1, 20)), "a new pod");
    assert!(!is_hopeless(&api_server([1, 3, 4], 137, 20)), "missed probes");
    assert!(!is_hopeless(&api_server([1, 3, 4], 255, 22)), "long runs");

    let scheduler = |api_server: StaticPodStatus| {
        outlook(&[], [1, 3, 4].map(|restarts| with_pods(vec![api_server.clone(), crashed(Scheduler, restarts, 1, 20)])))
    };
    assert!(is_hopeless(&scheduler(ready(ApiServer))));
    assert!(!is_hopeless(&scheduler(pod(ApiServer, false, json!({})))));

    let without_etcd = |restarts| Sight {
        pods: vec![crashed(ApiServer, restarts, 1, 20)],
        ..with_service(Stage::Running, "etcd", "Running", "Health check failed")
    };
    assert!(!is_hopeless(&outlook(&[], [1, 3, 4].map(without_etcd))));
}

#[test]
fn the_reason_of_a_components_failed_pull_outlasts_the_back_off() {
    let pulling = |image: &str, reason: &str, message: &str| {
        let container = json!({"image": image, "state": {"waiting": {"reason": reason, "message": message}}});
        with_pods(vec![pod(Component::Scheduler, false, container)])
    };
    let missing = || pulling("s:1", "ErrImagePull", "s:1: not found");
    let back_off = |image| pulling(image, "ImagePullBackOff", "Back-off pulling image");
    assert_eq!(
        outlook(&[], [missing(), back_off("s:1"), back_off("s:1")]),
        hopeless("the image of kube-scheduler cannot be pulled: s:1: not found")
    );
    assert!(!is_hopeless(&outlook(&[], [missing(), back_off("s:1"), back_off("s:2")])));
    assert!(!is_hopeless(&lasting(&[], || back_off("s:1"))));
}

#[test]
fn a_crashing_kubelet_is_hopeless_only_if_it_blames_its_settings() {
    let crashing = |crashes| {
        let mut sight =
            with_service(Stage::Running, "kubelet", "Waiting", "Error running it, going to restart forever");
        sight.services[0].crashes = crashes;
        sight
    };
    assert!(!is_hopeless(&lasting(&[], || crashing(3))));
    assert!(is_hopeless(&lasting(&[], || crashing(20))));
    let ending = |id, words| with_last_words("it crashes", &Source::Service(id), Some(words));
    assert_eq!(ending("kubelet", "unknown flag: --x"), hopeless("it crashes; its log ends: unknown flag: --x"));
    assert_eq!(
        ending("kubelet", "no runtime yet"),
        waiting("waiting for the kubelet: it crashes; its log ends: no runtime yet")
    );
    assert!(is_hopeless(&ending("etcd", "invalid downgrade")));
}

/// Talos last heard that the API server runs in the container `aaa`. The runtime lists this one.
fn unheard(id: &str, status: &str) -> Sight {
    let last_heard =
        pod(Component::ApiServer, true, json!({"containerID": "containerd://aaa111", "state": {"running": {}}}));
    let mut sight = Sight { pods: vec![last_heard], enabled: vec![Component::ApiServer], ..at(Stage::Running, &[]) };
    let container = Container::read(&format!("kube-system/kube-apiserver-cp-1:kube-apiserver:{id}"), status);
    reconcile(&mut sight.pods, &[container.unwrap()]);
    sight
}

#[test]
fn a_status_counts_only_while_the_runtime_agrees() {
    assert!(unheard("aaa", "CONTAINER_RUNNING").has_reached(Readiness::Ready));
    assert!(!unheard("aaa", "CONTAINER_EXITED").has_reached(Readiness::Ready));
    assert!(!unheard("bbb", "CONTAINER_RUNNING").has_reached(Readiness::Ready));
}

#[test]
fn a_crash_loop_that_talos_does_not_hear_of_shows_in_the_containers() {
    let exits = |ids: [&str; 3]| outlook(&[], ids.map(|id| unheard(id, "CONTAINER_EXITED")));
    assert_eq!(exits(["aaa", "bbb", "ccc"]), hopeless("kube-apiserver keeps crashing: its container has exited"));
    assert_eq!(exits(["aaa", "bbb", "bbb"]), waiting("waiting for kube-apiserver: its container has exited"));
}

/// The outlook once a sight and what the logs say have lasted for the grace.
fn standing(lines: &[&str], standstill: Standstill, sight: &Sight) -> Outlook {
    let mut watch = Watch { log: log(lines), standstill, ..Watch::new(Readiness::Ready, Watch::GRACE) };
    let start = Instant::now();
    assert!(!is_hopeless(&watch.judge(sight, start).0));
    watch.judge(sight, start + Watch::GRACE).0
}

fn failing(controller: &str) -> Standstill {
    let log = controllers::tests::failed(1, controller, "it is wrong");
    Standstill { failures: controllers::failing(&log, std::time::SystemTime::now()), ..Standstill::default() }
}

#[test]
fn a_failed_setting_ends_only_the_wait_for_what_needs_it() {
    let kubelet = |state| with_service(Stage::Booting, "kubelet", state, "");
    let outlook = |controller, sight| standing(&[], failing(controller), &sight);
    assert_eq!(
        outlook("k8s.KubeletSpecController", kubelet("Waiting")),
        hopeless("the kubelet's settings cannot be made: it is wrong")
    );
    assert!(!is_hopeless(&outlook("k8s.KubeletSpecController", kubelet("Running"))));
    assert!(!is_hopeless(&outlook("runtime.KernelParamSpecController", kubelet("Waiting"))));
    assert!(is_hopeless(&outlook("etcd.SpecController", kubelet("Running"))));

    let with = |pods| Sight { enabled: vec![Component::ApiServer], pods, ..at(Stage::Running, &[NO_NODE]) };
    assert!(is_hopeless(&outlook("k8s.RenderConfigsStaticPodController", with(vec![]))));
    assert!(!is_hopeless(&outlook("k8s.RenderConfigsStaticPodController", with(vec![ready(Component::ApiServer)]))));
}

#[test]
fn a_failed_manifest_ends_the_wait_for_a_cni_that_has_no_pod() {
    let (manifest, sight) = (|| failing("k8s.ExtraManifestController"), at(Stage::Running, &[NO_NODE]));
    assert_eq!(standing(&[], manifest(), &sight), hopeless("a manifest cannot be read: it is wrong"));
    assert!(!is_hopeless(&standing(&[], Standstill { has_other_pods: true, ..manifest() }, &sight)));
    assert!(!is_hopeless(&standing(&[], manifest(), &at(Stage::Booting, &[NO_SERVICES, NO_NODE]))));
}

#[test]
fn a_kubelet_or_member_that_is_cut_off_is_hopeless_only_beside_a_running_cluster() {
    let kubelet = |complaint: &str, is_cluster_up| {
        let standstill = Standstill { registration: Some(complaint.into()), is_cluster_up, ..Standstill::default() };
        standing(&[], standstill, &at(Stage::Running, &[NO_NODE]))
    };
    assert_eq!(kubelet("Post: EOF", true), hopeless("its kubelet cannot register: Post: EOF"));
    assert!(!is_hopeless(&kubelet("Post: EOF", false)));
    assert!(!is_hopeless(&kubelet("the server is currently unable to handle the request", true)));

    let member = |error: &str, is_cluster_up| {
        let lines = ["[talos] etcd is waiting to join the cluster", &format!("[talos] retrying error: {error}")];
        let sight = with_service(Stage::Booting, "etcd", "Preparing", "");
        standing(&lines, Standstill { is_cluster_up, ..Standstill::default() }, &sight)
    };
    assert_eq!(member("context deadline exceeded", true), hopeless("its etcd cannot join: context deadline exceeded"));
    assert_eq!(member("timeout", true), hopeless("its etcd cannot join: timeout"));
    assert!(!is_hopeless(&member("context deadline exceeded", false)));
    assert!(!is_hopeless(&member("etcdserver: too many learner members in cluster", true)));
}
