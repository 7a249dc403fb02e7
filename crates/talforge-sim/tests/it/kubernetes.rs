//! One story, told against the simulated Kubernetes API and against a real one.

use serde_json::{Value, json};
use talforge_api::RebootMode;
use talforge_secrets::pki::{Authority, Leaf};
use talforge_sim::{Fault, Kubernetes, Options, RealKubernetes};

use crate::support::{Cluster, eventually, installer, kubernetes_ca, machines, secrets, version};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// A client from outside, over HTTPS.
struct Api {
    client: reqwest::Client,
    endpoint: String,
}

impl Api {
    fn new(cluster: &Cluster, with_certificate: bool) -> Self {
        let ca = kubernetes_ca(&cluster.secrets);
        let admin = Authority::new(&ca.certificate, &ca.key)
            .unwrap()
            .issue(&Leaf::client("admin", &["system:masters"]))
            .unwrap();
        let root = reqwest::Certificate::from_pem(ca.certificate.as_bytes()).unwrap();
        let mut client = reqwest::Client::builder().no_proxy().tls_certs_only([root]);
        if with_certificate {
            client = client.identity(reqwest::Identity::from_pem((admin.certificate + &admin.key).as_bytes()).unwrap());
        }
        Self { client: client.build().unwrap(), endpoint: cluster.sim.endpoint() }
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let content_type = match method {
            "PATCH" if path.contains("fieldManager") => "application/apply-patch+yaml",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = self.client.request(method.parse().unwrap(), format!("{}{path}", self.endpoint));
        let request =
            if body.is_null() { request } else { request.header("content-type", content_type).body(body.to_string()) };
        let Ok(response) = request.send().await else { return (0, Value::Null) };
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    }

    async fn get(&self, path: &str) -> Value {
        self.send("GET", path, Value::Null).await.1
    }

    async fn names(&self, path: &str) -> Vec<String> {
        let list = self.get(path).await;
        list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    async fn evict(&self, pod: &str) -> (u16, Value) {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        self.send("POST", &format!("{PODS}/{pod}/eviction"), eviction).await
    }

    async fn until_gone(&self, path: &str) {
        eventually(async || self.send("GET", path, Value::Null).await.0 == 404).await;
    }
}

async fn nodes(cluster: &Cluster, api: &Api) {
    let path = "/api/v1/nodes/worker";
    assert_eq!(api.names("/api/v1/nodes").await, ["cp", "worker"]);
    assert_eq!(api.names("/api/v1/nodes?labelSelector=!node-role.kubernetes.io/control-plane").await, ["worker"]);
    let pods = api.names("/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane").await;
    assert_eq!(pods, ["kube-apiserver-cp", "kube-controller-manager-cp", "kube-scheduler-cp"]);
    assert_eq!(api.get(path).await["status"]["nodeInfo"]["kubeletVersion"], "v1.35.0");

    let cordon = json!({"metadata": {"annotations": {"note": "ours"}}, "spec": {"unschedulable": true}});
    assert_eq!(api.send("PATCH", path, cordon).await.0, 200);
    let machine = cluster.sim.node("worker");
    machine.inject(Fault::Hang);
    cluster.client("worker").reboot(RebootMode::Default).await.unwrap();
    eventually(async || api.get(path).await["status"]["conditions"][0]["status"] == "Unknown").await;
    machine.heal();
    cluster.until_ready("worker", 3).await;
    let node = api.get(path).await;
    assert_eq!(node["status"]["nodeInfo"]["bootID"], machine.state().boot_id);
    assert_eq!(
        (&node["spec"]["unschedulable"], &node["metadata"]["annotations"]["note"]),
        (&json!(true), &json!("ours"))
    );
    let lift = json!({"metadata": {"annotations": {"note": null}}, "spec": {"unschedulable": false}});
    let node = api.send("PATCH", path, lift).await.1;
    assert!(node["spec"]["unschedulable"].is_null() && node["metadata"]["annotations"]["note"].is_null());
}

async fn evictions(cluster: &Cluster, api: &Api) {
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    for name in ["a", "b"] {
        let spec = json!({"nodeName": "worker", "containers": [{"name": "app", "image": "app"}]});
        let (status, pod) =
            api.send("POST", PODS, json!({"metadata": {"name": name, "labels": {"app": "db"}}, "spec": spec})).await;
        assert_eq!((status, &pod["status"]["phase"]), (201, &json!("Pending")));
        eventually(async || api.get(&format!("{PODS}/{name}")).await["status"]["phase"] == "Running").await;
    }
    assert_eq!(api.names("/api/v1/pods?fieldSelector=spec.nodeName%3Dworker").await, ["a", "b"]);
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["db"]}]});
    let spec = json!({"minAvailable": 1, "selector": selector});
    assert_eq!(api.send("POST", budgets, json!({"metadata": {"name": "db"}, "spec": spec})).await.0, 201);
    assert_eq!(api.evict("a").await.0, 429, "a budget without a status allows nothing");

    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1});
    assert_eq!(api.send("PATCH", &format!("{budgets}/db/status"), json!({"status": status})).await.0, 200);
    assert_eq!(api.evict("a").await.0, 201);
    let (status, refusal) = api.evict("b").await;
    assert_eq!((status, &refusal["details"]["causes"][0]["reason"]), (429, &json!("DisruptionBudget")));
    assert!(refusal["details"]["causes"][0]["message"].as_str().unwrap().starts_with("The disruption budget db "));
    api.until_gone(&format!("{PODS}/a")).await;
    assert_eq!(api.evict("a").await.0, 404);

    let guarded = format!("{PODS}/guarded-worker");
    cluster.sim.node("worker").inject(Fault::BlockDrain);
    eventually(async || api.get(&guarded).await["status"]["phase"] == "Running").await;
    assert_eq!(api.evict("guarded-worker").await.0, 429);
    cluster.sim.node("worker").heal();
    api.until_gone(&guarded).await;
}

async fn leases(api: &Api) {
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    let (path, lease) =
        (format!("{leases}/lock"), json!({"metadata": {"name": "lock"}, "spec": {"holderIdentity": "a"}}));
    let (status, mut held) = api.send("POST", leases, lease.clone()).await;
    assert_eq!(status, 201);
    assert_eq!(api.send("POST", leases, lease).await.1["reason"], "AlreadyExists");
    held["spec"]["holderIdentity"] = json!("b");
    assert_eq!(api.send("PUT", &path, held.clone()).await.0, 200);
    assert_eq!(api.send("PUT", &path, held.clone()).await.1["reason"], "Conflict");
    let stale = json!({"preconditions": {"resourceVersion": held["metadata"]["resourceVersion"]}});
    assert_eq!(api.send("DELETE", &path, stale).await.0, 409);
    assert_eq!(api.send("DELETE", &path, Value::Null).await.0, 200);
    assert_eq!(api.get(&path).await["reason"], "NotFound");
}

async fn server_side_apply(api: &Api) {
    let path = "/api/v1/namespaces/default/configmaps/applied";
    let apply = async |query: &str, data: Value| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "applied"}, "data": data});
        api.send("PATCH", &format!("{path}?fieldManager=talos&force=true{query}"), map).await
    };
    assert_eq!(apply("", json!({"kept": "1", "dropped": "1"})).await.0, 201);
    api.send("PATCH", path, json!({"data": {"foreign": "1"}})).await;
    let (status, applied) = apply("", json!({"kept": "2"})).await;
    assert_eq!((status, &applied["data"]), (200, &json!({"kept": "2", "foreign": "1"})));
    assert_eq!(apply("&dryRun=All", json!({"kept": "3"})).await.1["data"]["kept"], "3");
    let again = apply("", json!({"kept": "2"})).await.1;
    assert_eq!(again["metadata"]["resourceVersion"], applied["metadata"]["resourceVersion"]);

    let homeless = api.send("POST", "/api/v1/namespaces/absent/configmaps", json!({"metadata": {"name": "a"}})).await;
    assert_eq!(homeless.0, 404);
    let apps = api.get("/apis/apps/v1").await;
    assert!(
        apps["resources"]
            .as_array()
            .unwrap()
            .iter()
            .any(|kind| kind["name"] == "daemonsets" && kind["namespaced"] == true)
    );
    assert_eq!(api.names("/apis/apps/v1/namespaces/kube-system/daemonsets").await, ["kube-flannel", "kube-proxy"]);
}

async fn drain_and_deletion(cluster: &Cluster, api: &Api) {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    let spec = json!({"nodeName": "worker", "containers": [{"name": "app", "image": "app"}]});
    api.send("POST", PODS, json!({"metadata": {"name": "web", "ownerReferences": [owner]}, "spec": spec})).await;
    cluster.client("worker").upgrade_legacy_to(&installer("v1.13.9"), &version("v1.13.9")).await.unwrap();
    cluster.until_ready("worker", 4).await;
    assert_eq!(api.names(PODS).await, ["b"], "Talos's drain leaves a pod that has no owner");

    assert_eq!(api.send("DELETE", "/api/v1/nodes/worker", Value::Null).await.0, 200);
    api.until_gone(&format!("{PODS}/b")).await;
    assert_eq!(api.names("/api/v1/nodes").await, ["cp"]);
}

async fn story(kubernetes: Kubernetes, secrets: talforge_config::Secrets) {
    // Slow enough that Talos's five minutes for a drain outlast a loaded API server.
    let options = Options { kubernetes, speed: 30.0, ..machines("v1.12.6", &["cp", "worker"]) };
    let cluster = Cluster::start(options, secrets).await.provisioned().await;
    let api = Api::new(&cluster, true);
    nodes(&cluster, &api).await;
    evictions(&cluster, &api).await;
    leases(&api).await;
    server_side_apply(&api).await;
    drain_and_deletion(&cluster, &api).await;
}

#[tokio::test]
async fn the_simulated_api_serves_a_rollout() {
    story(Options::default().kubernetes, secrets()).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn real_api_server_gives_the_same_answers() {
    let secrets = secrets();
    let real = RealKubernetes::start(&kubernetes_ca(&secrets)).await.unwrap();
    story(Kubernetes::External(real.address()), secrets).await;
}

#[tokio::test]
async fn the_simulated_api_needs_a_certificate_and_a_quorum() {
    let cluster = Cluster::ready("v1.14.1", &["cp-1", "cp-2"]).await;
    let api = Api::new(&cluster, true);
    assert_eq!(Api::new(&cluster, false).get("/api/v1/nodes").await["code"], 401);
    assert_eq!(api.get("/version").await["gitVersion"], "v1.37.0");
    cluster.sim.node("cp-2").inject(Fault::PowerOff);
    assert_eq!(api.send("GET", "/version", Value::Null).await.0, 0);
}

#[tokio::test]
async fn objects_of_any_shape_get_an_answer() {
    let cluster = Cluster::ready("v1.14.1", &["cp"]).await;
    let api = Api::new(&cluster, true);
    for odd in [json!(7), json!("text"), json!([1]), json!({})] {
        for body in [
            odd.clone(),
            json!({"metadata": odd}),
            json!({"metadata": {"name": "cp", "labels": odd}, "spec": odd, "status": odd}),
        ] {
            for (method, path) in [
                ("POST", PODS),
                ("PATCH", "/api/v1/nodes/cp"),
                ("PUT", "/api/v1/nodes/cp/status"),
                ("POST", &format!("{PODS}/cp/eviction")),
            ] {
                assert!(api.send(method, path, body.clone()).await.0 >= 200, "{method} {path} {body}");
            }
        }
    }
    eventually(async || api.get("/api/v1/nodes/cp").await["status"]["conditions"][0]["status"] == "True").await;
}

#[tokio::test]
async fn a_renamed_machine_leaves_its_old_node_behind() {
    let cluster = Cluster::ready("v1.11.6", &["cp", "worker"]).await;
    let (api, renamed) =
        (Api::new(&cluster, true), cluster.config("worker", "machine: {network: {hostname: New.lan}}"));
    cluster.client("worker").apply(&renamed, talforge_api::ApplyMode::NoReboot).await.unwrap();
    let ready =
        async |name| api.get(&format!("/api/v1/nodes/{name}")).await["status"]["conditions"][0]["status"].take();
    eventually(async || ready("new").await == "True" && ready("worker").await == "Unknown").await;
}
