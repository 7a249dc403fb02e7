//! The modes of an apply, release by release.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use talforge_api::{ApplyMode, Code, Component, RebootMode};
use talforge_sim::Fault;

use crate::support::{Cluster, code, machines, secrets};

const LIVE: &str = "machine: {certSANs: [live.example]}";
const AT_BOOT: &str = "machine: {files: [{path: /var/secret, content: hunter2, op: create}]}";
const LONG_TRY: ApplyMode = ApplyMode::Try(Duration::from_secs(3600));

#[tokio::test]
async fn up_to_v1_13_a_change_that_acts_at_boot_needs_a_reboot() {
    let cluster = Cluster::ready("v1.13.9", &["cp"]).await;
    let (client, node, config) = (cluster.client("cp"), cluster.sim.node("cp"), cluster.config("cp", AT_BOOT));
    assert!(!client.apply(&cluster.config("cp", LIVE), ApplyMode::Auto).await.unwrap().reboots);
    for mode in [ApplyMode::NoReboot, LONG_TRY] {
        let error = client.apply(&config, mode).await.unwrap_err();
        assert!(error.to_string().ends_with("can't be applied in immediate mode"), "{error}");
    }
    assert!(client.dry_run(&config, ApplyMode::Auto).await.unwrap().reboots);
    assert!(!node.state().busy);

    cluster.machine("cp").apply(&config).await.unwrap();
    assert_eq!((node.state().boots, node.state().reboot_pending), (3, false));
    assert_eq!(client.active_config().await.unwrap(), Some(config));
}

#[tokio::test]
async fn v1_14_takes_such_a_change_and_says_nothing() {
    let cluster = Cluster::ready("v1.14.1", &["cp"]).await;
    let (client, config) = (cluster.client("cp"), cluster.config("cp", AT_BOOT));
    assert_eq!(code(client.apply(&config, ApplyMode::Reboot).await), Some(Code::Unimplemented));
    assert!(!client.apply(&config, ApplyMode::Auto).await.unwrap().reboots);
    assert!(cluster.sim.node("cp").state().reboot_pending);
}

#[tokio::test]
async fn a_staged_config_waits_for_a_reboot_and_shows_from_v1_10() {
    for (release, shows) in [("v1.9.6", false), ("v1.10.9", true)] {
        let cluster = Cluster::ready(release, &["cp"]).await;
        let (client, config) = (cluster.client("cp"), cluster.config("cp", LIVE));
        client.apply(&config, ApplyMode::Staged).await.unwrap();
        assert_eq!(client.active_config().await.unwrap(), Some(cluster.config("cp", "")));
        assert_eq!(client.persistent_config().await.unwrap(), shows.then(|| config.clone()));
        client.reboot(RebootMode::Default).await.unwrap();
        cluster.until_ready("cp", 3).await;
        assert_eq!((client.active_config().await, client.persistent_config().await), (Ok(Some(config)), Ok(None)));
    }
}

#[tokio::test]
async fn a_tried_config_that_cuts_the_network_is_undone() {
    let cluster = Cluster::ready("v1.12.6", &["cp", "worker"]).await;
    let (node, before) = (cluster.sim.node("worker"), cluster.config("worker", ""));
    node.inject(Fault::LoseNetwork);
    let mode = ApplyMode::Try(Duration::from_millis(100));
    cluster.client("worker").apply(&cluster.config("worker", LIVE), mode).await.unwrap();
    cluster.until(|| node.config().as_ref() == Some(&before)).await;

    node.inject(Fault::LoseNetwork);
    cluster.client("worker").apply(&cluster.config("worker", LIVE), LONG_TRY).await.unwrap();
    assert!(cluster.client("worker").version().await.unwrap_err().is_silent());
}

#[tokio::test]
async fn a_tried_config_is_saved_only_when_it_is_confirmed() {
    let cluster = Cluster::ready("v1.12.6", &["cp"]).await;
    let (client, node, config) = (cluster.client("cp"), cluster.sim.node("cp"), cluster.config("cp", LIVE));
    client.apply(&config, LONG_TRY).await.unwrap();
    assert_eq!((node.config(), node.state().reboot_pending), (Some(config.clone()), true));
    client.apply(&config, ApplyMode::NoReboot).await.unwrap();
    assert!(!node.state().reboot_pending);
}

#[tokio::test]
async fn a_config_is_checked_by_the_release_that_runs() {
    let newer = "---\n{apiVersion: v1alpha1, kind: KubePrismConfig, port: 7445}\n";
    for (release, unreadable, staged) in
        [("v1.12.6", Code::Unknown, Some(Code::Unimplemented)), ("v1.13.9", Code::InvalidArgument, None)]
    {
        let cluster = Cluster::unconfigured(release, &["cp"]).await;
        let (client, config) = (cluster.maintenance("cp"), cluster.config("cp", ""));
        assert_eq!(code(client.apply(&(config.clone() + newer), ApplyMode::Auto).await), Some(unreadable));
        assert_eq!(code(client.dry_run(&config, ApplyMode::Staged).await), staged);
        let no_disk = cluster.config("cp", "machine: {install: {$patch: delete}}");
        assert_eq!(code(client.apply(&no_disk, ApplyMode::Auto).await), Some(Code::InvalidArgument));
        assert!(!cluster.sim.node("cp").state().busy);
    }
}

#[tokio::test]
async fn a_new_image_reaches_the_static_pod_and_the_manifests_but_not_the_daemon_set() {
    let patch = "{apiVersion: v1alpha1, kind: KubeSchedulerConfig, image: 'r.invalid/scheduler:v1.37.1'}\n---\n\
                 {apiVersion: v1alpha1, kind: KubeProxyConfig, image: 'r.invalid/proxy:v1.37.1'}";
    let cluster = Cluster::ready("v1.14.1", &["cp"]).await;
    let client = cluster.client("cp");
    let api_server = client.component_config(Component::ApiServer).await.unwrap();
    client.apply(&cluster.config("cp", patch), ApplyMode::NoReboot).await.unwrap();
    assert_eq!(client.component_config(Component::ApiServer).await.unwrap(), api_server);

    let scheduler = client.component_config(Component::Scheduler).await.unwrap().unwrap();
    let get = async |path| cluster.sim.request("GET", path, ().into()).await.1;
    crate::support::eventually(async || {
        let pod = get("/api/v1/namespaces/kube-system/pods/kube-scheduler-cp").await;
        pod["metadata"]["annotations"]["talos.dev/config-version"] == scheduler.version.as_str()
            && pod["spec"]["containers"][0]["image"] == "r.invalid/scheduler:v1.37.1"
            && pod["status"]["conditions"][0]["status"] == "True"
    })
    .await;
    assert!(client.manifests().await.unwrap().iter().any(|object| object.to_string().contains("proxy:v1.37.1")));
    let running = get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy").await;
    assert_eq!(running["spec"]["template"]["spec"]["containers"][0]["image"], "registry.k8s.io/kube-proxy:v1.37.0");
}

#[tokio::test]
async fn what_changes_without_a_reboot_depends_on_the_release() {
    let prism = "machine: {features: {kubePrism: {enabled: true, port: 7446}}}";
    let new_ca = format!("machine: {{ca: {{crt: {}}}}}", BASE64_STANDARD.encode(secrets().os.crt + "\n"));
    for (release, patch, reboots) in [
        ("v1.6.8", new_ca.as_str(), true),
        ("v1.7.7", new_ca.as_str(), false),
        ("v1.13.9", prism, false),
        ("v1.13.9", "machine: {features: {$patch: delete}}", true),
    ] {
        let cluster = Cluster::ready(release, &["cp"]).await;
        let config = cluster.config("cp", patch);
        assert_eq!(cluster.client("cp").check_config(&config).await, Ok(reboots), "{release}: {patch}");
    }
}

#[tokio::test]
async fn a_registry_login_waits_for_a_reboot_up_to_v1_13() {
    for (release, pending) in [("v1.13.9", true), ("v1.14.1", false)] {
        let cluster = Cluster::ready(release, &["cp"]).await;
        let login = "{apiVersion: v1alpha1, kind: RegistryAuthConfig, name: r.invalid, username: a, password: b}";
        cluster.change("cp", login).await;
        assert_eq!(cluster.sim.node("cp").state().reboot_pending, pending, "{release}");
    }
}

#[tokio::test]
async fn a_file_outside_var_is_accepted_and_stops_the_next_boot() {
    let cluster = Cluster::stopped(machines("v1.14.1", &["cp"])).await.provisioned().await;
    cluster.change("cp", "machine: {files: [{path: /etc/motd, content: hello, op: create}]}").await;
    cluster.reboot("cp").await;
    assert!(cluster.verdict("cp").await.contains("create operation not allowed outside of /var"));
    cluster.change("cp", "").await;
    cluster.pass(36 * 60).await;
    assert!(cluster.is_ready("cp"));
}

#[tokio::test]
async fn a_manifest_by_url_arrives_after_the_apply_has_returned() {
    const URL: &str = "https://manifests.invalid/a.yaml";
    let cluster = Cluster::stopped(machines("v1.13.9", &["cp"])).await.provisioned().await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    node.inject(Fault::SlowManifests);
    cluster.change("cp", &format!("cluster: {{extraManifests: ['{URL}']}}")).await;
    cluster.pass(600).await;
    assert_eq!(client.awaited_manifests().await.unwrap().len(), 1);
    node.heal();
    assert_eq!(cluster.pass_until(async || client.awaited_manifests().await.unwrap().is_empty()).await, 10);

    let maps = cluster.sim.request("GET", "/api/v1/namespaces/kube-system/configmaps", ().into()).await.1;
    let fetched = maps["items"].as_array().unwrap().iter().find(|map| map["data"]["url"] == URL).unwrap();
    assert!(fetched["metadata"]["annotations"]["config.k8s.io/owning-inventory"].is_string());
}
