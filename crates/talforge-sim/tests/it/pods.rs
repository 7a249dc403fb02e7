//! The control plane's static pods, which follow a config late and are heard of later still.

use talforge_api::{Component, RebootMode};
use talforge_sim::Fault;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::support::{Cluster, machines};

const BOGUS_AUDIT: &str =
    "cluster: {apiServer: {auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Bogus}]}}}";

async fn ready(release: &str, names: &[&str]) -> Cluster {
    Cluster::stopped(machines(release, names)).await.provisioned().await
}

/// The values of each pod's annotations, in the order of their names: files, config, secrets.
async fn versions(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.client("cp").wanted_pods().await.unwrap();
    pods.into_iter().map(|pod| Vec::from_iter(pod.versions.into_values()).join(" ")).collect()
}

#[tokio::test]
async fn each_setting_moves_the_annotations_of_the_pods_that_read_it() {
    for (patch, expected) in [
        ("machine: {certSANs: [a.example]}", ["1111 1 1", "1 1", "1 1"]),
        ("cluster: {apiServer: {extraArgs: {v: '2'}}}", ["1111 2 1", "1 1", "1 1"]),
        (BOGUS_AUDIT, ["1211 1 1", "1 1", "1 1"]),
        ("cluster: {scheduler: {extraArgs: {v: '2'}}}", ["1112 1 1", "1 1", "2 1"]),
        ("cluster: {apiServer: {certSANs: [a.example]}}", ["1111 1 2", "1 2", "1 2"]),
        ("machine: {features: {kubePrism: {port: 7446}}}", ["1111 1 2", "1 2", "1 2"]),
    ] {
        let cluster = ready("v1.13.9", &["cp"]).await;
        cluster.change("cp", patch).await;
        assert_eq!(versions(&cluster).await, expected, "{patch}");
    }
    assert_eq!(versions(&ready("v1.14.1", &["cp"]).await).await[0], "11111 1 1");
}

#[tokio::test]
async fn the_old_pod_runs_on_for_20_seconds_and_is_reported_for_15_more() {
    let cluster = ready("v1.13.9", &["cp"]).await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    let before = client.pod_states().await.unwrap();
    cluster.change("cp", "cluster: {apiServer: {extraArgs: {v: '2'}}}").await;
    assert_eq!(cluster.pass_until(async || !node.state().serves_kubernetes).await, 20);
    assert_eq!(cluster.pass_until(async || client.pod_states().await.unwrap() != before).await, 15);

    let after = client.pod_states().await.unwrap();
    assert_eq!((after[0].component, after[0].ready, &after[1..]), (Component::ApiServer, true, &before[1..]));
    let path = "/api/v1/namespaces/kube-system/pods/kube-apiserver-cp";
    let mirror = cluster.sim.request("GET", path, ().into()).await.1;
    assert_eq!(mirror["status"]["containerStatuses"][0]["containerID"], after[0].container.as_str());
    assert_eq!(mirror["metadata"]["annotations"]["talos.dev/config-version"], "2");
    assert_eq!(cluster.sim.api_outages(), 1);
}

#[tokio::test]
async fn a_rebooted_control_plane_calls_itself_ready_before_it_has_an_api_server() {
    let mut options = machines("v1.14.1", &["cp-1", "cp-2", "cp-3"]);
    options.machines[0].api_server_address = Some("127.0.0.1:0".parse().unwrap());
    let cluster = Cluster::stopped(options).await.provisioned().await;
    let (client, node) = (cluster.client("cp-1"), cluster.sim.node("cp-1"));
    client.reboot(RebootMode::Default).await.unwrap();
    cluster.pass_until(async || node.state().boots == 3 && cluster.is_ready("cp-1")).await;
    assert_eq!((client.pod_states().await, node.state().serves_kubernetes), (Ok(Vec::new()), false));
    let mut own_server = TcpStream::connect(node.machine().api_server_address.unwrap()).await.unwrap();
    assert_eq!(own_server.read(&mut [0]).await.unwrap_or(0), 0, "it hangs up at once");

    cluster.pass(40).await;
    assert_eq!((client.pod_states().await.unwrap().len(), node.state().serves_kubernetes), (3, true));
    assert_eq!(cluster.sim.api_outages(), 0);
}

#[tokio::test]
async fn an_api_server_that_cannot_run_looks_ready_once_and_then_crashes_with_its_reason() {
    for (patch, fault, reason) in [
        (BOGUS_AUDIT, None, "rules[0].level: Unsupported value"),
        ("cluster: {apiServer: {extraArgs: {no-such-flag: a}}}", None, "unknown flag: --no-such-flag"),
        ("cluster: {apiServer: {extraArgs: {v: '2'}}}", Some(Fault::CrashApiServer), "a simulated crash"),
    ] {
        let cluster = ready("v1.13.9", &["cp"]).await;
        let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
        fault.into_iter().for_each(|fault| node.inject(fault));
        let old = client.pod_states().await.unwrap().remove(0);
        cluster.change("cp", patch).await;
        cluster.pass(35).await;
        let new = client.pod_states().await.unwrap().remove(0);
        assert!(new.ready && new.container != old.container && !node.state().serves_kubernetes);

        // With no API server to authorize its question, Talos hears nothing of the crashes.
        cluster.pass(75).await;
        assert_eq!(client.pod_states().await.unwrap().remove(0), new);
        let verdict = cluster.verdict("cp").await;
        assert!(verdict.contains(reason), "{verdict}");

        node.heal();
        cluster.change("cp", "").await;
        cluster.pass(45).await;
        assert!(cluster.is_ready("cp") && node.state().serves_kubernetes);
    }
}
