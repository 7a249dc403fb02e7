//! `import cluster`.

use talforge_config::{Secrets, Source};
use talforge_secrets::Talosconfig;
use talforge_sim::{Fault, Machine, Options, Simulator};

use super::{files, fragments, rendered, values};
use crate::support::Sandbox;

const NAMES: [&str; 3] = ["cp-1", "w-1", "w-2"];

/// A project, and its finished configs in `configs`.
fn finished(versions: &str, fragments: &[(&str, &str)]) -> Sandbox {
    let nodes = "nodes: [{name: cp-1, role: controlplane}, {name: w-1, role: worker}, {name: w-2, role: worker}]\n";
    let sandbox = Sandbox::project(&format!("{versions}\nkubernetes: v1.33.0\ndisk: /dev/sda\n{nodes}"));
    for (path, text) in fragments {
        sandbox.write(format!("fragments/{path}"), text);
    }
    sandbox.run("render --out configs").ok();
    sandbox
}

fn secrets(sandbox: &Sandbox, path: &str) -> Secrets {
    Secrets::parse(&Source::secret(path, sandbox.read(path))).unwrap()
}

#[track_caller]
fn assert_same_configs(sandbox: &Sandbox) {
    for node in NAMES {
        assert_eq!(rendered(sandbox, node), values(&sandbox.read(format!("configs/{node}.yaml"))), "{node}");
    }
}

#[test]
fn configs_are_factored_into_layers_over_the_contract_that_made_them() {
    let sandbox = finished(
        "talos: v1.13.9\ncontract: v1.11",
        &[
            ("all/a.yaml", "machine: {sysctls: {shared: '1'}, env: {TS_AUTHKEY: tskey-swordfish}}"),
            ("controlplane/a.yaml", "cluster: {apiServer: {admissionControl: {$patch: delete}}}"),
            ("worker/a.yaml", "machine: {kubelet: {extraArgs: {max-pods: '200'}}}"),
            ("node/w-2/a.yaml", "machine: {sysctls: {own: '1'}}"),
        ],
    );
    sandbox.run("import cluster --from configs --out new").ok();
    assert_same_configs(&sandbox);
    assert_eq!(secrets(&sandbox, "new/secrets.yaml"), secrets(&sandbox, "secrets.yaml"));
    assert!(
        sandbox
            .read("new/talforge.yaml")
            .contains("talos: v1.13.9\ncontract: v1.11\nkubernetes: v1.33.0\ndisk: /dev/sda\n")
    );
    let expected = [
        "all/10-sysctls.yaml",
        "all/20-env.yaml",
        "controlplane/10-without-api-server.yaml",
        "node/w-2/10-sysctls.yaml",
        "worker/10-kubelet.yaml",
    ];
    assert_eq!(fragments(&sandbox), expected);
    assert_eq!(files(&sandbox, "new")["fragments/all/.gitignore"], "/20-env.yaml\n");
}

#[test]
fn the_newest_layout_keeps_its_settings() {
    let taint = "{apiVersion: v1alpha1, kind: KubeNodeConfig, taints: {$patch: delete}, labels: {a: b}}";
    let sandbox = finished("talos: v1.14.1\ncontract: v1.14", &[("controlplane/a.yaml", taint)]);
    sandbox.run("import cluster --from configs --out new").ok();
    assert_same_configs(&sandbox);
    assert!(sandbox.read("new/talforge.yaml").contains("contract: v1.14\nkubernetes: v1.33.0\ndisk: /dev/sda\nnodes:"));
}

#[test]
fn configs_of_two_clusters_are_refused() {
    let [sandbox, other] = [(); 2].map(|()| finished("talos: v1.12.6\ncontract: v1.12", &[]));
    sandbox.write("configs/w-2.yaml", other.read("configs/w-2.yaml"));
    sandbox.run("import cluster --from configs --out new").failed().says("w-2.yaml has another Talos authority");
    sandbox.run("import cluster --from fragments --out new").failed();
}

#[tokio::test(flavor = "multi_thread")]
async fn simulated_nodes_are_read_as_they_run() {
    let sandbox = finished("talos: v1.12.6\ncontract: v1.12", &[]);
    let machines = NAMES.map(|name| Machine::new(name, "v1.12.6".parse().unwrap())).into();
    let sim = Simulator::start(Options { machines, ..Options::default() }).await.unwrap();
    sandbox.edit("talforge.yaml", "https://10.0.0.10:6443", &sim.endpoint()).run("render --out configs").ok();
    sim.provision(&NAMES.map(|name| (name, sandbox.read(format!("configs/{name}.yaml"))))).await.unwrap();
    let addresses = NAMES.map(|name| sim.node(name).address().to_string());
    let admin = Talosconfig::admin("lab", &secrets(&sandbox, "secrets.yaml")).unwrap();
    sandbox
        .write("admin", Talosconfig { endpoints: addresses[..1].into(), nodes: addresses.to_vec(), ..admin }.to_yaml());

    sim.node("w-2").inject(Fault::Firewalled);
    sandbox
        .run("import cluster --talosconfig admin --out new")
        .ok()
        .lacks(&secrets(&sandbox, "secrets.yaml").trustd_token);
    assert_same_configs(&sandbox);
    let project = sandbox.read("new/talforge.yaml");
    assert!(addresses.iter().all(|address| project.contains(address)) && project.contains("via:"), "{project}");

    sim.node("w-1").inject(Fault::PowerOff);
    sandbox
        .run(&format!("import cluster {} {} --talosconfig admin --out other", addresses[0], addresses[1]))
        .failed()
        .says("cannot be read");
}

#[test]
fn subjects_share_a_file_and_only_secrets_are_kept_private() {
    let spread = "{profiles: [{pluginConfig: [{args: {topologyKey: zone, matchLabel: {key: example.com/a}}}]}]}";
    let patch =
        format!("cluster: {{scheduler: {{config: {spread}}}, proxy: {{disabled: true}}, coreDNS: {{disabled: true}}}}");
    let sandbox = finished("talos: v1.13.9\ncontract: v1.13", &[("controlplane/a.yaml", &patch)]);
    sandbox.run("import cluster --from configs --out new").ok();
    assert_eq!(Vec::from_iter(files(&sandbox, "new/fragments").into_keys()), ["controlplane/10-cluster.yaml"]);
}

#[test]
fn the_keys_of_a_config_in_both_layouts_stay_in_the_bundle() {
    let other = talforge_secrets::bundle::quick();
    let [crt, key] = [&other.kubernetes.crt, &other.kubernetes.key].map(talforge_config::go::base64::encode);
    let without = |kind| format!("---\napiVersion: v1alpha1\nkind: {kind}\n$patch: delete\n");
    let all = format!("cluster: {{ca: {{crt: {crt}}}}}\n{}", without("KubeAPIServerCAConfig"));
    let own = format!(
        "cluster: {{ca: &a {{crt: {crt}, key: {key}}}, aggregatorCA: *a}}\n{}",
        without("KubeAggregatorCAConfig")
    );
    let sandbox = finished("talos: v1.14.1\ncontract: v1.14", &[("all/a.yaml", &all), ("controlplane/a.yaml", &own)]);
    sandbox.run("import cluster --from configs --out new").ok();
    assert_same_configs(&sandbox);
    assert!(files(&sandbox, "new/fragments").values().all(|text| !text.contains(&key)));
}
