//! Whether the nodes of a project make up one cluster that can run pods.

use std::collections::HashSet;

use talforge_config::validate::Membership;
use talforge_config::{Code, Diagnostic, Location, Role};

use super::Member;
use crate::{Node, Project};

type Peer<'a> = (&'a Node, &'a Membership);

pub(super) fn find(project: &Project, members: &[Member<'_>]) -> Vec<Diagnostic> {
    let rendered = members.iter().filter_map(|member| Some((member.node, &member.claims?.membership)));
    let (control_planes, workers): (Vec<Peer<'_>>, Vec<_>) =
        rendered.partition(|(node, _)| node.role == Role::ControlPlane);
    let mut found = Findings { project, list: Vec::new() };
    // A control plane that could not be rendered may have any setting.
    if !control_planes.is_empty() && members.iter().all(|member| member.claims.is_some()) {
        found.stranded_settings(&control_planes, &workers);
        found.no_room_for_pods(&control_planes, members.len());
    }
    found.list
}

/// A project of pools alone makes user data for a cluster that is described elsewhere.
pub(super) fn no_control_plane(project: &Project) -> Vec<Diagnostic> {
    let worker = project.nodes.iter().find(|node| !node.pool);
    let worker = worker.filter(|_| project.nodes.iter().all(|node| node.role == Role::Worker));
    Vec::from_iter(worker.map(|node| {
        Diagnostic::warning(Code::NO_CONTROL_PLANE, "the project has no control plane for its workers to join")
            .at(&node.location)
            .help("give a node `role: controlplane`; if the control planes are managed elsewhere, `ignore` this")
    }))
}

struct Findings<'a> {
    project: &'a Project,
    list: Vec<Diagnostic>,
}

impl Findings<'_> {
    fn add(&mut self, node: &Node, location: &Location, finding: Diagnostic) {
        if !finding.is_ignored_by(&node.settings.ignore) && !self.project.is_placeholder(location) {
            self.list.push(finding.at(if location.is_written() { location } else { &node.location }).node(&node.name));
        }
    }

    /// Such a setting does no harm on a worker, so one that the control planes have too is left alone.
    fn stranded_settings(&mut self, control_planes: &[Peer<'_>], workers: &[Peer<'_>]) {
        let read = control_planes.iter().flat_map(|(_, has)| &has.control_plane_settings);
        let read: HashSet<_> = read.map(|setting| &setting.value).collect();
        for (node, has) in workers {
            for setting in has.control_plane_settings.iter().filter(|setting| !read.contains(&setting.value)) {
                let message = format!("{} has no effect on a worker, and no control plane has it", setting.value.0);
                let finding = Diagnostic::warning(Code::SETTING_ON_WORKERS_ONLY, message);
                self.add(node, &setting.location, finding.help("move it to `fragments/controlplane/`"));
            }
        }
    }

    fn no_room_for_pods(&mut self, control_planes: &[Peer<'_>], nodes: usize) {
        let is_closed = control_planes.len() == nodes && control_planes.iter().all(|(_, has)| has.is_reserved);
        for (node, has) in control_planes {
            if let Some(ranges) = has.node_ranges.as_ref().filter(|ranges| ranges.value < nodes as u64) {
                let message = format!("the pod subnet has a range for only {} of the {nodes} nodes", ranges.value);
                // A project that leaves the subnet at its default may well leave the ranges to its CNI.
                let (location, finding) = if ranges.location.is_written() {
                    (&ranges.location, Diagnostic::warning(Code::POD_SUBNET_EXHAUSTED, message))
                } else {
                    (&control_planes[0].0.location, Diagnostic::note(Code::POD_SUBNET_EXHAUSTED, message))
                };
                self.add(node, location, finding.help("use a larger subnet, or give each node a smaller range"));
            }
            if is_closed {
                let message = "there is no worker, and the control planes take no ordinary pods";
                let finding = Diagnostic::note(Code::NO_SCHEDULABLE_NODE, message).help(
                    "add a worker, or delete the taint in KubeNodeConfig; \
                    before contract v1.14, set `cluster.allowSchedulingOnControlPlanes: true`",
                );
                self.add(node, &control_planes[0].0.location, finding);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use talforge_config::{Contract, Pack, Severity, compatibility};

    use crate::fixture;

    const CP: &str = "  - {name: cp, role: controlplane}\n";
    const WORKER: &str = "  - {name: w, role: worker}\n";
    const MORE: &str = "  - {name: cp2, role: controlplane}\n  - {name: cp3, role: controlplane}\n";
    const OLD: &str = "talos: v1.13.9\ncontract: v1.13\nkubernetes: v1.35.4\n";
    const NEW: &str = "talos: v1.14.1\ncontract: v1.14\nkubernetes: v1.35.4\n";

    /// Each finding as `code file:line`, but for the note on contracts. A fragment is named by its layer.
    fn review(settings: &str, nodes: &[&str], fragments: &[(&str, &str)]) -> Vec<String> {
        let paths: Vec<_> = fragments.iter().map(|(layer, _)| format!("fragments/{layer}/a.yaml")).collect();
        let files: Vec<_> = paths.iter().zip(fragments).map(|(path, (_, text))| (path.as_str(), *text)).collect();
        let project = fixture::load(&format!("{settings}disk: /dev/sda\nnodes:\n{}", nodes.concat()), &files).unwrap();
        let findings = project.review(&Vec::from_iter(&project.nodes)).findings.into_iter();
        let findings = findings.filter(|found| found.severity != Severity::Note || !found.message.contains("behind"));
        findings.map(|found| format!("{} {}", found.code.unwrap(), found.location.as_ref().unwrap())).collect()
    }

    fn document(kind: &str, fields: &str) -> String {
        format!("apiVersion: v1alpha1\nkind: {kind}\n{fields}\n")
    }

    #[test]
    fn no_base_config_has_a_finding() {
        for pack in Pack::all() {
            let (talos, kubernetes) = (pack.release(), &compatibility::of(pack.release()).unwrap().default_kubernetes);
            for contract in Contract::all().filter(|&contract| contract <= talos.contract()) {
                let settings = format!("talos: {talos}\ncontract: {contract}\nkubernetes: {kubernetes}\n");
                assert_eq!(review(&settings, &[CP, WORKER], &[]), [""; 0], "{settings}");
            }
        }
    }

    #[test]
    fn nodes_of_both_layouts_agree() {
        let old = "  - {name: cp2, role: controlplane, contract: v1.13}\n  - {name: cp3, role: controlplane}\n";
        assert_eq!(review(NEW, &[CP, old, "  - {name: w, role: worker, contract: v1.13}\n"], &[]), [""; 0]);
    }

    #[test]
    fn a_shared_setting_must_reach_all_nodes_that_need_it() {
        let key = format!("cluster: {{secretboxEncryptionSecret: {}A=}}", "B".repeat(42));
        for (wrong, right, fragment) in [
            ("controlplane", "all", "cluster: {externalCloudProvider: {enabled: true}}"),
            ("worker", "all", "cluster: {id: other}"),
            ("node/cp2", "controlplane", &key),
            ("node/cp", "controlplane", "cluster: {apiServer: {extraArgs: {service-account-issuer: 'https://a'}}}"),
        ] {
            let found = |layer| review(OLD, &[CP, MORE, WORKER], &[(layer, fragment)]);
            assert_eq!(found(wrong), [format!("setting-differs fragments/{wrong}/a.yaml:1")], "{fragment}");
            assert_eq!(found(right), [""; 0], "{fragment}");
        }
    }

    #[test]
    fn a_setting_of_control_planes_must_reach_one() {
        for fragment in [
            "cluster: {allowSchedulingOnControlPlanes: true}",
            "cluster: {extraManifests: ['https://example.com/a.yaml']}",
            "cluster: {coreDNS: {disabled: true}}",
        ] {
            let found = |layer| review(OLD, &[CP, WORKER], &[(layer, fragment)]);
            assert_eq!(found("worker"), ["setting-on-workers-only fragments/worker/a.yaml:1"], "{fragment}");
            assert_eq!(found("all"), [""; 0], "{fragment}");
        }
    }

    #[test]
    fn each_node_needs_a_range_of_the_pod_subnet() {
        let found = |subnet: &str| {
            let fragment = document("KubeNetworkConfig", &format!("podSubnets: [{subnet}]"));
            review(NEW, &[CP, MORE, WORKER], &[("all", &fragment)])
        };
        assert_eq!(found("10.244.0.0/23"), ["pod-subnet-exhausted fragments/all/a.yaml:3"]);
        assert_eq!(found("10.244.0.0/22"), [""; 0]);
    }

    #[test]
    fn a_cluster_needs_a_control_plane_and_a_node_for_pods() {
        assert_eq!(review(OLD, &[WORKER], &[]), ["no-control-plane talforge.yaml:8"]);
        assert_eq!(review(OLD, &["  - {name: w, role: worker, pool: true}\n"], &[]), [""; 0]);
        let untainted = document("KubeNodeConfig", "taints: {$patch: delete}");
        for (settings, open) in [(OLD, "cluster: {allowSchedulingOnControlPlanes: true}"), (NEW, &untainted)] {
            assert_eq!(review(settings, &[CP, MORE], &[]), ["no-schedulable-node talforge.yaml:8"]);
            assert_eq!(review(settings, &[CP, MORE], &[("controlplane", open)]), [""; 0]);
        }
    }

    #[test]
    fn a_deleted_document_is_blamed_for_what_follows() {
        for (kind, code) in [
            ("KubeAuthenticationConfig", "document-missing"),
            ("KubeServiceAccountConfig", "document-missing"),
            ("KubeProxyConfig", "component-defaulted"),
            ("KubeCoreDNSConfig", "component-defaulted"),
        ] {
            let found = review(NEW, &[CP, WORKER], &[("controlplane", &document(kind, "$patch: delete"))]);
            assert_eq!(found, [format!("{code} fragments/controlplane/a.yaml:3")], "{kind}");
        }
    }

    #[test]
    fn an_image_that_talos_insists_on_is_reported_once() {
        let found = review(NEW, &[CP, WORKER], &[("worker", &document("KubeletConfig", "image: {$patch: delete}"))]);
        assert_eq!(found, ["component-image fragments/worker/a.yaml:3"]);
    }

    #[test]
    fn an_unknown_release_is_reported_at_its_line() {
        let found = |kubernetes: &str, more: &str| {
            review(&format!("talos: v1.41.0\ncontract: v1.13\nkubernetes: {kubernetes}\n{more}"), &[CP, WORKER], &[])
        };
        assert_eq!(found("v1.35.4", ""), ["unknown-release talforge.yaml:3"]);
        assert_eq!(found("v1.53.4", ""), ["unknown-release talforge.yaml:3", "unknown-release talforge.yaml:5"]);
        assert_eq!(found("v1.53.4", "ignore: [unknown-release]\n"), [""; 0]);
    }
}
