//! `status` alone: a cluster that runs one project, compared with another.

use super::Goals;
use crate::kubernetes::KubeNode;
use crate::observe::State;
use crate::tests::fixture::running;
use crate::tests::lab::{Draft, assert_says, transcript};
use crate::{KubeError, Observation, Request, plan};

const CUSTOM: &str = "c9078f9419961640c712a8bf2bb9174933dfcf1da383fd8ea2b7dc21493f8bac";

fn pair() -> (Draft, Observation) {
    let draft = Draft::new("cp-1 w-1", "v1.13.9", "v1.34.1");
    let mut seen = running(&draft);
    seen.kubernetes.as_mut().unwrap().proxy_image = Some("registry.k8s.io/kube-proxy:v1.34.1".to_owned());
    (draft, seen)
}

fn against(draft: &Draft, seen: &Observation) -> Observation {
    let project = draft.project();
    Observation { goals: Goals::of(&project, &project.nodes.iter().collect::<Vec<_>>()).into(), ..seen.clone() }
}

/// For each node what is behind, and with a question mark what is unknown.
fn marks(seen: &Observation) -> Vec<String> {
    let marks = |node: &super::NodeStatus| {
        let behind = node.drift.behind.iter().map(|behind| behind.component.to_owned());
        behind.chain(node.drift.unknown.iter().map(|component| format!("{component}?"))).collect::<Vec<_>>().join(" ")
    };
    seen.status().nodes.iter().map(marks).collect()
}

#[test]
fn something_is_behind_exactly_when_a_plan_has_steps() {
    let (draft, seen) = pair();
    let check = |draft: &Draft, expected: [&str; 2]| {
        let seen = against(draft, &seen);
        assert_eq!(marks(&seen), expected);
        let plan = plan(&Request::Apply { targets: draft.targets(), outage: false }, &seen);
        assert_eq!((seen.status().behind, seen.status().well), (plan.changes_anything(), true));
    };
    check(&draft, ["", ""]);
    check(draft.clone().set_on("w-1", "talos", "v1.14.1"), ["", "talos config"]);
    check(draft.clone().set_on("w-1", "schematic", CUSTOM), ["", "schematic config"]);
    check(draft.clone().fragment("worker/a", "machine: {certSANs: [a.example]}"), ["", "config"]);
    let all = "kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet";
    check(draft.clone().set("kubernetes", "v1.35.2"), [all, "kubelet"]);
    let pinned = "machine: {kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.34.1'}}";
    check(draft.clone().set("kubernetes", "v1.35.2").fragment("worker/a", pinned), [all, ""]);
}

#[test]
fn what_cannot_be_compared_is_unknown() {
    let (draft, mut seen) = pair();
    let broken = against(draft.clone().set("talos", "v1.14.1").fragment("worker/a", "machine: ["), &seen);
    assert_eq!(
        (marks(&broken)[1].as_str(), broken.status().project_renders),
        ("talos schematic? kubelet? config?", false)
    );

    seen.nodes[1].state = State::Silent("it is off".to_owned());
    assert_eq!((marks(&seen)[1].as_str(), seen.status().well), ("talos? schematic? config?", false));

    let (_, mut seen) = pair();
    seen.kubernetes = Err(KubeError::Unnamed);
    assert_eq!((marks(&seen)[1].as_str(), seen.status().well), ("kubelet?", false));
}

#[test]
fn the_nodes_of_a_pool_are_counted_and_still_hold_the_api_server_back() {
    let mut draft = Draft::new("cp-1 spot", "v1.13.9", "v1.34.1");
    let mut seen = running(draft.set_on("spot", "pool", true).set_on("spot", "selector", "{pool: spot}"));
    let node = |name: &str, pool: &str, system: &str, kubelet: &str| KubeNode {
        name: name.to_owned(),
        ready: name != "b",
        kubelet: kubelet.to_owned(),
        os_image: system.to_owned(),
        labels: [("pool".to_owned(), pool.to_owned())].into(),
        ..KubeNode::default()
    };
    seen.kubernetes.as_mut().unwrap().strangers = vec![
        node("a", "spot", "Talos (v1.13.9)", "v1.34.1"),
        node("b", "spot", "Talos (v1.13.9)", "v1.34.1"),
        node("c", "spot", "Talos (v1.12.6)", "v1.31.4"),
        node("d", "spot", "Debian", "v1.34.1"),
        node("e", "other", "Talos (v1.13.9)", "v1.34.1"),
    ];
    let status = seen.status();
    assert_eq!((&status.unlisted[..], status.behind, status.well), (&["e".to_owned()][..], true, true));
    insta::assert_snapshot!(status.pools[0], @r"
    Pool spot: 4 Nodes, 3 Ready, 2 behind the project's Talos v1.13.9 and kubelet v1.34.1
      1 on another system, kubelet v1.34.1 (behind)
      1 on Talos v1.12.6, kubelet v1.31.4 (behind)
      2 on Talos v1.13.9, kubelet v1.34.1
    ");
    let apply = |draft: &Draft| plan(&Request::Apply { targets: draft.targets(), outage: false }, &seen);
    let unchanged = apply(&draft);
    assert_eq!((unchanged.stages.len(), unchanged.notices.len(), unchanged.pools[0].behind), (0, 1, 2));
    assert_says(&transcript(&apply(draft.set("kubernetes", "v1.35.2"))), "too far from kubelet v1.31.4 on c");
}
