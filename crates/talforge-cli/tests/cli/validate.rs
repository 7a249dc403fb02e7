//! `validate`, on projects and on single files.

use talforge_config::Source;
use talforge_secrets::sops;

use crate::support::Sandbox;

const FLEET: &str = "\
talos: v1.14.1
contract: v1.14
kubernetes: v1.35.4
disk: /dev/sda
nodes:
  - {name: cp-1, role: controlplane, address: 10.0.0.11, mac: '52:54:00:00:00:11'}
  - {name: w-1, role: worker, address: 10.0.0.21}
";

/// Nobody has the key for it.
const RECIPIENT: &str = "age10w3kag87vvhc3t875atnz92wxjd3f97xk94xhr4d3388sfekxeeq7hluda";

fn fleet_with(node: &str) -> Sandbox {
    Sandbox::project(&format!("{FLEET}  - {{{node}}}\n"))
}

fn document(kind: &str, fields: &str) -> String {
    format!("apiVersion: v1alpha1\nkind: {kind}\n{fields}\n")
}

/// A link document ends the default DHCP, so it comes with a client of its own.
fn leased(kind: &str, fields: &str) -> String {
    format!("{}---\n{}", document(kind, fields), document("DHCPv4Config", "name: eth0"))
}

/// Each finding of `validate`, as `severity code file:line`.
fn findings(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let report = sandbox.run(&format!("validate --json {arguments}")).json();
    let brief = |found: &serde_json::Value| {
        let [severity, code, file] = ["severity", "code", "file"].map(|key| found[key].as_str().unwrap_or("-"));
        format!("{severity} {code} {file}:{}", found["line"].as_u64().unwrap_or(0))
    };
    report["diagnostics"].as_array().unwrap().iter().map(brief).collect()
}

#[track_caller]
fn finds(sandbox: &Sandbox, expected: &[&str]) {
    assert_eq!(findings(sandbox, ""), expected);
}

fn encrypted(text: &str) -> String {
    sops::encrypt(&Source::new("file.yaml", text), &sops::Rule::age([RECIPIENT])).unwrap()
}

#[test]
fn a_sound_project_has_no_findings() {
    Sandbox::project(FLEET).run("validate --strict").ok().says("2 nodes: valid\n");
}

#[test]
fn a_broken_rule_names_its_line_and_nodes_and_can_be_switched_off() {
    let sandbox = Sandbox::project(FLEET);
    sandbox.write("fragments/all/vlan.yaml", leased("VLANConfig", "name: lan\nparent: eth0\nvlanID: 5000"));
    insta::assert_snapshot!(sandbox.run("validate"), @r"
    exit: 1
    -- stderr
    error[vlan-id]: VLANConfig/lan: `vlanID` must be from 1 to 4094
     --> fragments/all/vlan.yaml:5:9
      |
    5 | vlanID: 5000
      |         ^^^^
      |
      = nodes: cp-1, w-1

    2 nodes: 1 error
    ");
    sandbox.run("render -n w-1").failed().says("vlan-id");

    sandbox.edit("talforge.yaml", "name: w-1,", "name: w-1, ignore: [vlan-id],");
    sandbox.run("render -n w-1").ok();
    sandbox.run("validate").failed().says("= node: cp-1");
}

#[test]
fn a_conflict_is_shown_at_the_users_side() {
    let sandbox = Sandbox::project(FLEET);
    sandbox.write("fragments/worker/old.yaml", "machine:\n  kubelet:\n    extraArgs: {v: '2'}\n");
    finds(&sandbox, &["error kubelet-conflict fragments/worker/old.yaml:2"]);

    let sandbox = Sandbox::project(&FLEET.replace("contract: v1.14", "contract: v1.13\nignore: [contract-behind]"));
    sandbox.write("fragments/worker/new.yaml", format!("# new\n{}", document("KubeletConfig", "image: kubelet")));
    finds(&sandbox, &["error kubelet-conflict fragments/worker/new.yaml:2"]);
}

#[test]
fn what_is_missing_is_blamed_on_the_line_that_removed_it() {
    let sandbox = Sandbox::project(FLEET);
    let volume =
        |provisioning: &str| document("UserVolumeConfig", &format!("name: data\nprovisioning: {provisioning}"));
    sandbox.write("fragments/all/a.yaml", volume("{diskSelector: {match: '!system_disk'}, maxSize: 1GB}"));
    sandbox.write("fragments/worker/b.yaml", volume("{grow: true}"));
    sandbox.write("fragments/worker/c.yaml", document("KubeClusterConfig", "$patch: delete"));
    sandbox.write("fragments/worker/d.yaml", document("KubeletConfig", "image: {$patch: delete}"));
    finds(
        &sandbox,
        &[
            "warning merge-erased fragments/worker/b.yaml:4",
            "error disk-selector fragments/worker/b.yaml:4",
            "error cluster-endpoint fragments/worker/c.yaml:3",
            "error component-image fragments/worker/d.yaml:3",
        ],
    );
}

#[test]
fn a_warning_fails_only_when_strict() {
    let sandbox = Sandbox::project(FLEET);
    sandbox.write("fragments/all/a.yaml", document("KubeletConfig", "image: ''"));
    finds(&sandbox, &["warning merge-ignored fragments/all/a.yaml:3"]);
    sandbox.run("validate").ok().says("valid, with 1 warning");
    assert_eq!(sandbox.run("validate --strict --json").failed().json()["ok"], false);
}

#[test]
fn a_lint_for_a_broken_node_fails_a_project_but_neither_render_nor_a_file() {
    let sandbox = Sandbox::project(FLEET);
    let exemptions = "name: PodSecurity\nconfiguration:\n  exemptions:\n    namespaces: [kube-system, storage]";
    sandbox.write("fragments/controlplane/a.yaml", document("KubeAdmissionControlConfig", exemptions));
    finds(&sandbox, &["error pod-security-exemption-repeated fragments/controlplane/a.yaml:6"]);

    sandbox.write("cp.yaml", sandbox.run("render -n cp-1").ok().stdout);
    sandbox.run("validate cp.yaml --talos v1.14.1").ok().says("warning[pod-security-exemption-repeated]");
    sandbox.run("validate cp.yaml --talos v1.14.1 --strict").failed();

    sandbox.edit("fragments/controlplane/a.yaml", "kube-system, ", "");
    finds(&sandbox, &[]);
}

#[test]
fn a_lint_for_a_broken_node_stops_a_live_command() {
    let sandbox = Sandbox::project(&FLEET.replace("10.0.0.11", "'127.0.0.1:1'").replace("10.0.0.21", "'127.0.0.1:1'"));
    sandbox.edit("talforge.yaml", "10.0.0.10:6443", "127.0.0.1:1");
    for command in ["plan", "apply --yes", "up --yes"] {
        sandbox.run(command).failed().says("error[duplicate-address]");
    }
}

#[test]
fn two_nodes_may_not_share_an_identity() {
    const UUID: &str = "uuid: 00000000-0000-0000-0000-00000000000a";
    let worker = |fields: &str| fleet_with(&format!("name: w-2, role: worker, {fields}"));
    finds(&worker("address: '10.0.0.21:50000'"), &["error duplicate-address talforge.yaml:11"]);
    finds(&worker("mac: 52-54-00-00-00-11"), &["error duplicate-mac talforge.yaml:11"]);
    finds(&worker("hostname: W-1.example.com"), &["error duplicate-hostname talforge.yaml:11"]);
    finds(
        worker(UUID).edit("talforge.yaml", "10.0.0.21", &format!("10.0.0.21, {UUID}")),
        &["error duplicate-uuid talforge.yaml:11"],
    );
    finds(&worker(&format!("address: '10.0.0.21:50001', mac: 52-54-00-00-00-12, hostname: w-3, {UUID}")), &[]);
    finds(&worker("address: 10.0.0.21, ignore: [duplicate-address]"), &[]);
}

#[test]
fn static_addresses_are_compared_also_with_nodes_that_were_not_picked() {
    let sandbox = fleet_with("name: w-2, role: worker");
    let link = |kind: &str| leased(kind, "name: eth0\naddresses:\n  - address: 10.0.0.11/24");
    sandbox.write("fragments/node/w-2/a.yaml", link("LinkConfig"));
    assert_eq!(findings(&sandbox, "-n cp-1"), ["error duplicate-address fragments/node/w-2/a.yaml:5"]);
    sandbox.run("validate -n w-1").ok();

    sandbox.write("fragments/node/w-2/a.yaml", link("DummyLinkConfig"));
    finds(&sandbox, &[]);
}

#[test]
fn a_pool_may_not_have_one_name() {
    finds(&fleet_with("name: spot, role: worker, pool: true"), &[]);
    let sandbox = fleet_with("name: spot, role: worker, pool: true");
    sandbox.write("fragments/node/spot/a.yaml", document("HostnameConfig", "auto: 'off'\nhostname: spot"));
    finds(&sandbox, &["error duplicate-hostname fragments/node/spot/a.yaml:4"]);
}

#[test]
fn a_vip_needs_an_address_of_its_own() {
    let sandbox = Sandbox::project(FLEET);
    sandbox.write("fragments/controlplane/vip.yaml", document("Layer2VIPConfig", "name: 10.0.0.10\nlink: eth0"));
    finds(&sandbox, &[]);
    sandbox.edit("fragments/controlplane/vip.yaml", "10.0.0.10", "10.0.0.21");
    finds(&sandbox, &["error vip-is-node-address fragments/controlplane/vip.yaml:3"]);
}

#[test]
fn control_planes_come_in_odd_numbers() {
    finds(&fleet_with("name: cp-2, role: controlplane"), &["warning even-control-planes talforge.yaml:11"]);
    finds(&fleet_with("name: cp-2, role: controlplane}\n  - {name: cp-3, role: controlplane"), &[]);
}

#[test]
fn kubernetes_must_suit_talos_and_the_api_servers() {
    let worker = |fields: &str| fleet_with(&format!("name: w-2, role: worker, {fields}"));
    finds(&worker("kubernetes: v1.32.0"), &[]);
    finds(&worker("kubernetes: v1.36.0"), &["error kubernetes-skew talforge.yaml:11"]);
    finds(&worker("kubernetes: v1.31.0, talos: v1.13.9, contract: v1.13"), &["error kubernetes-skew talforge.yaml:11"]);
    finds(&worker("talos: v1.11.6, contract: v1.11"), &["error kubernetes-unsupported talforge.yaml:6"]);

    let servers = |version: &str| {
        let more =
            format!("name: cp-2, role: controlplane}}\n  - {{name: cp-3, role: controlplane, kubernetes: {version}");
        findings(&fleet_with(&more), "")
    };
    assert_eq!(servers("v1.36.0"), [""; 0]);
    assert_eq!(servers("v1.37.0"), ["error kubernetes-skew talforge.yaml:6"]);
}

#[test]
fn an_older_contract_is_only_noted() {
    let sandbox = fleet_with("name: w-2, role: worker, contract: v1.12");
    finds(&sandbox, &["note contract-behind talforge.yaml:11"]);
    sandbox.run("validate --strict").ok();
}

#[test]
fn platform_lints_follow_the_nodes_settings() {
    let sandbox = fleet_with("name: w-2, role: worker, platform: azure, hostname: fixed");
    sandbox.write("fragments/worker/a.yaml", leased("LinkConfig", "name: eth0\nmtu: 1500"));
    finds(
        &sandbox,
        &["warning mtu-above-platform fragments/worker/a.yaml:4", "warning hostname-on-cloud talforge.yaml:11"],
    );
    finds(&fleet_with("name: w-2, role: worker, disk: false"), &["warning install-disk-missing talforge.yaml:11"]);
}

#[test]
fn a_fragment_of_the_projects_own_must_reach_a_node() {
    let sandbox = Sandbox::project(&format!("fragments: [library, fragments]\n{FLEET}"));
    sandbox.write("library/platform/aws/a.yaml", "debug: true\n");
    sandbox.write("fragments/platform/gcp/about.yaml", "# For later.\n");
    sandbox.write("fragments/all/a.yaml", "# talforge: when multidoc-network\ndebug: true\n");
    finds(&sandbox, &[]);
    sandbox.edit("fragments/all/a.yaml", "when", "unless");
    finds(&sandbox, &["warning fragment-unused fragments/all/a.yaml:1"]);
}

#[test]
fn a_code_that_switches_nothing_off_is_reported() {
    Sandbox::project(&format!("ignore: [vlan-id, vip-on-wroker]\n{FLEET}"))
        .run("validate --strict")
        .failed()
        .says("did you mean `vip-on-worker`?")
        .says("1 warning");
}

#[test]
#[ignore = "needs git"]
fn real_git_shows_which_secrets_it_tracks() {
    let sandbox = Sandbox::project(&format!("secretVars: [../vars.yaml]\n{FLEET}"));
    sandbox.write("../vars.yaml", "password: hunter2\n").write("../.gitignore", "secrets.yaml\nvars.yaml\n");
    sandbox.write("copy.sops.yaml", encrypted(&sandbox.read("secrets.yaml")));
    sandbox.git("init -q ..");
    sandbox.commit();
    finds(&sandbox, &[]);

    sandbox.git("add -f secrets.yaml ../vars.yaml");
    finds(&sandbox, &["warning secret-in-git ../vars.yaml:1", "warning secret-in-git secrets.yaml:12"]);
    sandbox.run("validate").ok().lacks("hunter2").lacks("LS0t");
}

#[test]
fn without_a_key_the_result_is_partial() {
    let sandbox = Sandbox::project(FLEET);
    sandbox.write("secrets.yaml", encrypted(&sandbox.read("secrets.yaml")));
    sandbox.run("validate --strict").ok().says("valid (partial");

    sandbox.write("fragments/all/secret.yaml", encrypted("machine:\n  sysctls: {a: b}\n"));
    assert_eq!(sandbox.run("validate --json").ok().json()["partial"], true);
    sandbox.run("validate --strict").failed().says("fragment-skipped");

    sandbox.write("fragments/all/vlan.yaml", document("VLANConfig", "name: lan\nvlanID: 1"));
    sandbox.run("validate").failed().says("vlan-parent");
}

#[test]
fn a_skipped_fragment_may_hold_what_a_lint_misses() {
    let sandbox = Sandbox::project(FLEET);
    sandbox.write("fragments/all/a.yaml", document("NetworkDefaultActionConfig", "ingress: block"));
    sandbox.run("validate").failed().says("firewall-closes-port");
    sandbox.write("fragments/all/rules.yaml", encrypted("machine:\n  sysctls: {a: b}\n"));
    sandbox.run("validate").ok().says("fragment-skipped");
}

#[test]
fn a_file_is_judged_by_its_release_and_mode() {
    let sandbox = Sandbox::new();
    let config = "machine: {type: worker, ca: {crt: YQ==}}\ncluster: {controlPlane: {endpoint: 'https://a:6443'}}\n";
    sandbox.write("w.yaml", config);
    sandbox.run("validate w.yaml").ok();
    sandbox.run("validate w.yaml --talos v1.13.9").failed().says("`machine.install` is required");
    sandbox.run("validate w.yaml --talos v1.13.9 --mode cloud").ok();
    sandbox.run("validate w.yaml --mode container").failed().says("container-host-dns");
    sandbox.run("validate missing.yaml").failed().says("missing.yaml");
    sandbox.run("validate --talos v1.13.9").exits(2);
    sandbox.run("validate w.yaml -n cp-1").exits(2);
}

#[test]
fn a_bad_secret_is_not_repeated() {
    let sandbox = Sandbox::new();
    let documents = [
        document("WireguardConfig", "name: wg0\nprivateKey: MARKER-1\npeers:\n  - {presharedKey: MARKER-2}"),
        document("DiscoveryIdentityConfig", "clusterSecret: MARKER-3"),
        document("SideroLinkConfig", "apiUrl: http://a/b?jointoken=MARKER-4"),
        document("RegistryAuthConfig", "name: a\nauth: MARKER-5\nidentityToken: MARKER-6"),
        document("RegistryTLSConfig", "name: a\nclientIdentity:\n  key: |\n    MARKER-7"),
    ];
    sandbox.write("a.yaml", documents.join("---\n"));
    sandbox.run("validate a.yaml").failed().says("10 errors").lacks("MARKER");
    sandbox.run("validate a.yaml --json").failed().lacks("MARKER");
}

#[test]
fn a_legacy_setting_beside_its_document_gets_the_fragment_that_does_the_same() {
    let sandbox = Sandbox::project(
        "talos: v1.14.1\ncontract: v1.14\nkubernetes: v1.35.4\ndisk: /dev/sda\n\
         nodes: [{name: cp, role: controlplane, address: 10.0.0.10}]\n",
    );
    let old =
        "machine:\n  certSANs: [a.example]\ncluster:\n  network:\n    cni: {name: none}\n    dnsDomain: lab.local\n";
    sandbox.write("fragments/all/a.yaml", old);
    let findings = sandbox.run("validate --json").failed().json();
    insta::assert_snapshot!(findings["diagnostics"][0]["help"].as_str().unwrap(), @r"
    write this in its place:

    apiVersion: v1alpha1
    kind: KubeNetworkConfig
    dnsDomain: lab.local

    and this for control planes only:

    apiVersion: v1alpha1
    kind: KubeFlannelCNIConfig
    $patch: delete
    ");

    sandbox.write("fragments/all/a.yaml", "cluster:\n  apiServer:\n    env:\n      A: b\n      API_TOKEN: swordfish\n");
    sandbox.run("validate").failed().says("api-server-conflict").lacks("swordfish");
}
