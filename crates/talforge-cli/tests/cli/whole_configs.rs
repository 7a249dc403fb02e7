//! Projects with `base: false`.

use insta::assert_snapshot;

use crate::live::Lab;
use crate::support::Sandbox;

/// Makes whole configs of a project's fragments and settings, and takes its bundle away.
fn make_whole(sandbox: &Sandbox, nodes: [&str; 2]) -> [String; 2] {
    let configs = nodes.map(|node| sandbox.run(&format!("render -n {node}")).ok().stdout);
    for (node, config) in nodes.iter().zip(&configs) {
        sandbox.write(format!("fragments/node/{node}/0.yaml"), config);
    }
    sandbox.edit("talforge.yaml", "disk: /dev/sda", "base: false");
    std::fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    configs
}

fn project() -> Sandbox {
    Sandbox::project(
        "talos: v1.14.1\ncontract: v1.14\nkubernetes: v1.35.4\ndisk: /dev/sda\n\
         nodes: [{name: cp, role: controlplane, address: 10.0.0.10}, {name: w, role: worker, hostname: false}]\n",
    )
}

#[test]
fn nothing_is_added_but_later_fragments_and_the_settings_that_are_set() {
    let sandbox = project();
    let [cp, worker] = make_whole(&sandbox, ["cp", "w"]);
    sandbox.edit("talforge.yaml", ", hostname: false", "");
    assert_eq!(["cp", "w"].map(|node| sandbox.run(&format!("render -n {node}")).ok().stdout), [cp, worker]);
    sandbox.run("validate --strict").ok();

    sandbox.write("fragments/final/env.yaml", "machine: {env: {A: b}}\n");
    sandbox.edit("fragments/node/w/0.yaml", "kind: HostnameConfig\nauto: stable", "kind: HostnameConfig\nauto: 'off'");
    sandbox.edit("talforge.yaml", "role: worker", "role: worker, hostname: mine");
    sandbox.run("render -n w").ok().prints("A: b").prints("hostname: mine");
    sandbox.run("explain -n w machine.type").ok().prints("fragments/node/w/0.yaml");
}

#[test]
fn a_config_that_is_missing_or_of_another_role_is_an_error() {
    let sandbox = project();
    let [cp, _] = make_whole(&sandbox, ["cp", "w"]);
    sandbox.write("fragments/node/w/0.yaml", cp);
    sandbox.run("render -n w").failed().says("the config is that of a controlplane");
    std::fs::remove_file(sandbox.path("fragments/node/w/0.yaml")).unwrap();
    assert_snapshot!(sandbox.run("render -n w"), @r"
    exit: 1
    -- stderr
    error[whole-config]: no fragment gives this node a config with a `machine.type`
     --> talforge.yaml:7:7
      |
    7 | base: false
      |       ^^^^^
      |
      = node: w
      = help: with `base: false`, a node's first fragment is its whole config
    ");
}

#[test]
fn a_running_cluster_is_reached_and_changed_with_no_bundle() {
    let Lab { sandbox, .. } = &Lab::ready();
    make_whole(sandbox, ["cp-1", "w-1"]);
    sandbox.run("plan --exit-code").ok();
    sandbox.write("fragments/final/sysctl.yaml", "machine: {sysctls: {vm.swappiness: '10'}}\n");
    sandbox.run("apply --yes --settle 10ms").ok();
    sandbox.run("plan --exit-code").ok();
    sandbox.run("secrets rotate talos-ca --yes --allow rotate").failed().says("a fragment has its Talos CA");
}
