//! Whether a fleet's Talos, contract and Kubernetes versions go together.

use talforge_config::compatibility::{self, Skew, SkewClass};
use talforge_config::validate::{Claim, Claims, unsupported_kubernetes};
use talforge_config::{Code, Contract, Diagnostic, KubernetesVersion, Location, Role, Version};

use super::Member;
use crate::Node;

/// A Kubernetes component on a node: its release, and the line that chose it.
#[derive(Clone, Copy)]
struct Deployed<'a> {
    node: &'a Node,
    version: &'a KubernetesVersion,
    location: &'a Location,
}

impl<'a> Deployed<'a> {
    /// A fragment's own image wins over the `kubernetes` setting.
    fn of(member: &'a Member<'_>, image: fn(&Claims) -> Option<&Claim<KubernetesVersion>>) -> Self {
        let node = member.node;
        match member.claims.and_then(image).filter(|image| image.location.is_written()) {
            Some(image) => Self { node, version: &image.value, location: &image.location },
            None => Self { node, version: &node.settings.kubernetes, location: node.location_of("kubernetes") },
        }
    }

    fn skewed(self, name: &str, skew: Skew, server: Self) -> Option<Diagnostic> {
        let relation = match skew {
            Skew::Newer => "newer than".to_owned(),
            Skew::Behind { allowed: 1 } => "more than one minor behind".to_owned(),
            Skew::Behind { allowed } => format!("more than {allowed} minors behind"),
        };
        let message = format!(
            "{name} v1.{} is {relation} the API server v1.{} on {}",
            self.version.minor, server.version.minor, server.node.name
        );
        let finding = Diagnostic::error(Code::KUBERNETES_SKEW, message)
            .at(self.location)
            .also(server.location, "the API server's version");
        (!self.node.ignores(Code::KUBERNETES_SKEW)).then(|| finding.node(&self.node.name))
    }
}

pub(super) fn contract_behind(node: &Node) -> Option<Diagnostic> {
    let (contract, newest) = (node.settings.contract, node.settings.talos.contract().min(Contract::NEWEST));
    (node.settings.base && contract < newest).then(|| {
        Diagnostic::note(Code::CONTRACT_BEHIND, format!("contract {contract} is behind Talos {newest}, which is fine"))
            .at(node.location_of("contract"))
            .node(&node.name)
            .help(format!("`talforge migrate --contract {newest}` moves to the newer layout"))
    })
}

/// Where the Talos release is known, [`unsupported`] judges the Kubernetes release.
pub(super) fn unknown(node: &Node) -> Vec<Diagnostic> {
    let (talos, kubernetes, newest) = (&node.settings.talos, &node.settings.kubernetes, Contract::NEWEST);
    if compatibility::of(talos).is_some() || node.ignores(Code::UNKNOWN_RELEASE) {
        return Vec::new();
    }
    let finding = |key, message| {
        Diagnostic::warning(Code::UNKNOWN_RELEASE, message)
            .at(node.location_of(key))
            .node(&node.name)
            .help("mend the number if it is a slip; otherwise update talforge, or `ignore` this")
    };
    let mut found = vec![finding("talos", format!("talforge does not know Talos {talos}, and checks it as {newest}"))];
    let mut known = Contract::all().filter_map(|minor| compatibility::of(&Version::new(minor.major, minor.minor, 0)));
    if !known.any(|row| row.runs(kubernetes)) {
        found.push(finding("kubernetes", format!("talforge does not know Kubernetes {kubernetes}")));
    }
    found
}

pub(super) fn kubernetes(members: &[Member<'_>]) -> Vec<Diagnostic> {
    members.iter().filter_map(|member| unsupported(member.node)).chain(skew(members)).collect()
}

fn unsupported(node: &Node) -> Option<Diagnostic> {
    if node.ignores(Code::KUBERNETES_UNSUPPORTED) {
        return None;
    }
    let fault = unsupported_kubernetes(&node.settings.talos, &node.settings.kubernetes)?;
    let finding = Diagnostic::error(Code::KUBERNETES_UNSUPPORTED, fault).at(node.location_of("kubernetes"));
    Some(finding.also(node.location_of("talos"), "the Talos version").node(&node.name))
}

fn skew(members: &[Member<'_>]) -> Vec<Diagnostic> {
    let control_planes = members.iter().filter(|member| member.node.role == Role::ControlPlane);
    let servers = control_planes.map(|member| Deployed::of(member, |claims| claims.api_server.as_ref()));
    let (Some(oldest), Some(newest)) =
        (servers.clone().min_by_key(|s| s.version.minor), servers.clone().max_by_key(|s| s.version.minor))
    else {
        return Vec::new();
    };
    let apart = servers.filter_map(|server| {
        server.skewed("API server", SkewClass::ApiServer.skew(server.version, newest.version)?, newest)
    });
    let kubelets = members.iter().filter_map(|member| {
        let kubelet = Deployed::of(member, |claims| claims.kubelet.as_ref());
        // A control plane's kubelet talks to its own API server, so control planes can move one at a time.
        let ceiling = match member.node.role {
            Role::ControlPlane => Deployed::of(member, |claims| claims.api_server.as_ref()),
            Role::Worker => oldest,
        };
        let against = |server: Deployed<'_>| SkewClass::Node.skew(kubelet.version, server.version);
        match (against(ceiling), against(newest)) {
            (Some(skew @ Skew::Newer), _) => kubelet.skewed("kubelet", skew, ceiling),
            (_, Some(skew @ Skew::Behind { .. })) => kubelet.skewed("kubelet", skew, newest),
            _ => None,
        }
    });
    apart.chain(kubelets).collect()
}
