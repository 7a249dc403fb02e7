//! A plan as it is printed without `--verbose`.

use insta::assert_snapshot;

use super::{Draft, Plan, Request, State, apply, assert_says, plan, running};

/// Three control planes, and workers from `w-1` up.
fn fleet(size: usize) -> Draft {
    let workers: String = (1..=size - 3).map(|number| format!(" w-{number}")).collect();
    Draft::new(&format!("cp-1 cp-2 cp-3{workers}"), "v1.13.9", "v1.34.1")
}

fn page(plan: &Plan) -> String {
    format!("{}\n{}", plan.summary(), plan.folded())
}

#[test]
fn large_plans_fit_a_screen() {
    let draft = fleet(200);
    let seen = running(&draft);
    assert_snapshot!(page(&apply(draft.clone().set("talos", "v1.14.1"), &seen)), @r"
    take 200 nodes to Talos v1.14.1; change the config of 200 nodes; reboot 200 nodes
    Back up
      cp-1   save a snapshot of etcd
    Talos: control planes, one at a time
      cp-2, cp-3, cp-1  upgrade Talos from v1.13.9 to v1.14.1 (reboots)
    Talos: workers, one at a time
      w-1, w-2 and 195 more  upgrade Talos from v1.13.9 to v1.14.1 (reboots)
    Config
      cp-1, cp-2 and 198 more  change the config
               ~ machine.install.image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.13.9 -> factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.14.1
    ");
    assert_snapshot!(page(&apply(draft.clone().set("kubernetes", "v1.35.2"), &seen)), @r"
    take 200 nodes to Kubernetes v1.35.2; sync the manifests
    Kubernetes images
      cp-1, cp-2, cp-3  pull kube-apiserver, kube-controller-manager, kube-scheduler, kubelet
      w-1, w-2 and 195 more  pull kubelet
    kube-apiserver: control planes, one at a time
      cp-2, cp-3, cp-1  upgrade kube-apiserver from v1.34.1 to v1.35.2
    kube-controller-manager: control planes, one at a time
      cp-2, cp-3, cp-1  upgrade kube-controller-manager from v1.34.1 to v1.35.2
    kube-scheduler: control planes, one at a time
      cp-2, cp-3, cp-1  upgrade kube-scheduler from v1.34.1 to v1.35.2
    kube-proxy: control planes, one at a time
      cp-2, cp-3, cp-1  upgrade kube-proxy from v1.34.1 to v1.35.2
    kubelet: control planes, one at a time
      cp-2, cp-3, cp-1  upgrade kubelet from v1.34.1 to v1.35.2
    kubelet: workers, one at a time
      w-1, w-2 and 195 more  upgrade kubelet from v1.34.1 to v1.35.2
    Manifests
      cp-1   sync the bootstrap manifests
    ");
}

#[test]
fn a_shared_change_is_printed_once_and_every_remark_with_its_nodes() {
    let mut draft = fleet(12);
    let mut seen = running(&draft);
    let State::Configured(machine) = &mut seen.nodes[10].state else { unreachable!() };
    machine.unsaved = true;
    draft.fragment("all/a", "machine: {sysctls: {vm.swappiness: '7'}}");
    draft.fragment("node/w-9/env", "machine: {env: {LEVEL: debug}}");
    draft.fragment("node/w-2/san", "machine: {certSANs: [a.example]}");
    for number in 1..=8 {
        draft.fragment(&format!("node/w-{number}/rack"), &format!("machine: {{nodeLabels: {{rack: r{number}}}}}"));
    }
    assert_snapshot!(page(&apply(&draft, &seen)), @r#"
    change the config of 12 nodes; reboot 1 node
    Config: control planes, one at a time
      cp-2, cp-3, cp-1  change the config
              + machine.sysctls."vm.swappiness": "7"
    Config: workers, one at a time
      w-1, w-2 and 6 more  change the config
              as on cp-2
              on w-2:
                + machine.certSANs[0]: a.example
              on 8 nodes in 8 ways, which --verbose lists; on w-1:
                + machine.nodeLabels.rack: r1
              on w-8:
                ! it has a staged or tried config, which this one replaces
      w-9   change the config (reboots)
              as on cp-2
              + machine.env.LEVEL: debug
              ! needs a reboot: machine.env
    "#);
}

#[test]
fn every_node_that_is_wiped_or_not_drained_is_named() {
    let mut seen = running(&fleet(40));
    let wipe = plan(&Request::Reset { whole_disk: true, everything: true, unlisted: Vec::new() }, &seen).folded();
    seen.nodes.iter_mut().skip(10).for_each(|node| node.drains = false);
    let reboot = plan(&Request::Reboot { power_cycle: false }, &seen).folded();
    assert_says(&reboot, "! it is not drained");
    for (text, nodes) in [(wipe, &seen.nodes[..]), (reboot, &seen.nodes[10..])] {
        let words: Vec<&str> = text.split([' ', ',', '\n']).collect();
        assert!(nodes.iter().all(|node| words.contains(&node.name.as_str())) && text.lines().count() < 20, "{text}");
    }
}
