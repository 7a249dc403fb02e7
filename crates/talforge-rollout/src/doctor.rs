//! Why a cluster is not well: each machine's own causes, and those that show only across machines.

use std::collections::HashMap;
use std::time::SystemTime;

use talforge_api::Client;
use talforge_api::doctor::{Finding, examine};
use talforge_api::install::{self, Choice};
use talforge_config::blame::Suspect;
use talforge_config::{Code, Config, Diagnostic, Diagnostics, Redactor};

use crate::cluster::Machine;
use crate::observe::{Depth, Observation, Observed, State};
use crate::{Cluster, KubeError};

impl Cluster {
    /// The findings on the machines that `is_wanted` takes by their names, and on etcd and Kubernetes. `configs` are the
    /// project's, for the line at fault. It changes nothing.
    pub async fn doctor(
        &self,
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
        configs: &HashMap<&str, Config>,
    ) -> Diagnostics {
        let seen = self.look_round(Depth::Glance).await;
        let ask = async |index: usize, machine: &Machine| {
            if !is_wanted(&machine.name) {
                return Vec::new();
            }
            findings(machine, &seen.nodes[index], configs.get(machine.name.as_str())).await
        };
        let mut found = Diagnostics::default();
        for (node, findings) in seen.nodes.iter().zip(self.ask_each(ask).await) {
            let config = configs.get(node.name.as_str());
            // The node may quote a secret that the project no longer has, or that only its field shows to be one.
            let mut redactor = Redactor::default();
            if !findings.is_empty() {
                let own = node.running().and_then(|running| running.config.as_ref().ok());
                config.into_iter().chain(own).for_each(|config| redactor.add_config(config));
            }
            for finding in findings {
                // While no API server is known to answer, a kubelet's own settings are not why it reaches none.
                let is_blameless = finding.is(Code::KUBELET_UNREGISTERED) && seen.kubernetes.is_err();
                found.push(finding.diagnostic(if is_blameless { None } else { config }, &redactor).node(&node.name));
            }
        }
        found.extend(of_etcd(&seen));
        // The control planes may not be among those asked, and only all of them together show a second cluster.
        if let Some(flaw) = seen.etcd.iter().flat_map(|etcd| &etcd.alarms).next()
            && !found.iter().any(|finding| finding.is(Code::ETCD_ALARM))
        {
            let help = "`talforge doctor --role controlplane` and `talforge status` show more";
            found.push(Diagnostic::error(Code::ETCD_ALARM, format!("etcd is not sound: {flaw}")).help(help));
        }
        let are_all_well =
            seen.control_planes().all(|node| node.running().is_some_and(|running| running.status.is_ready()));
        if let Err(error) = &seen.kubernetes
            && !matches!(error, KubeError::NoLogin)
            && are_all_well
            && !found.has_errors()
        {
            let help =
                "see that the endpoint leads to the control planes, and that a firewall lets this computer through";
            found.push(Diagnostic::error(Code::KUBERNETES_SILENT, error.to_string()).help(help));
        }
        found
    }

    /// A client for a machine that has its config.
    pub async fn client_of(&self, name: &str) -> Option<Client> {
        let machine = self.machine(name)?;
        machine.locate().await;
        Some(machine.client().clone())
    }
}

async fn findings(machine: &Machine, node: &Observed, config: Option<&Config>) -> Vec<Finding> {
    let silent = |reason: &str| {
        let help = "see that it is switched on and has this address; its console shows the rest";
        vec![Finding::error(Code::NODE_SILENT, reason, help).suspecting([Suspect::Firewall, Suspect::Links])]
    };
    match &node.state {
        State::NotAsked => Vec::new(),
        State::Silent(reason) => silent(reason),
        State::Untrusted(reason) => {
            vec![Finding::error(
                Code::NODE_SILENT,
                reason,
                "check its address, and that these are the cluster's secrets",
            )]
        }
        State::Maintenance(blank) => match config
            .filter(|_| !blank.installed)
            .map(|config| install::disk(config, &blank.disks))
        {
            Some(Choice::Missing(why)) => {
                let finding =
                    Finding::error(Code::NO_DISK, format!("Talos cannot be installed: {why}"), "name one of its disks");
                vec![finding.suspecting([Suspect::InstallDisk])]
            }
            _ => vec![Finding::error(
                Code::NODE_UNCONFIGURED,
                "it is in maintenance mode",
                "`talforge up` gives it its config",
            )],
        },
        State::Configured(_) => match examine(machine.client(), SystemTime::now()).await {
            // A machine that is cut off from Kubernetes keeps what it last heard of its Node.
            Ok(found) if found.is_empty() && node.kube.as_ref().is_some_and(|kube| !kube.ready) => {
                let help = "see that it reaches the API servers; `talforge logs kubelet` has more";
                let finding = Finding::error(
                    Code::NODE_NOT_READY,
                    "Talos is well, but Kubernetes has its Node as not Ready",
                    help,
                );
                vec![finding.suspecting([Suspect::Firewall, Suspect::Endpoint])]
            }
            Ok(found) => found,
            Err(error) => silent(&error.to_string()),
        },
    }
}

/// The members that give no vote. Alarms and a lost quorum show on each machine.
fn of_etcd(seen: &Observation) -> Vec<Diagnostic> {
    // Under an alarm every member fails its health check, and votes all the same.
    let Some(etcd) = seen.etcd.as_ref().filter(|etcd| etcd.alarms.is_empty()) else { return Vec::new() };
    let voting = etcd.members.iter().filter(|member| member.healthy && !member.learner).count();
    let mut found = Vec::new();
    for member in etcd.members.iter().filter(|member| !member.healthy || member.learner) {
        let (why, help) = match &member.machine {
            None => ("is not in the project", member.as_unlisted().why),
            Some(_) if member.learner => ("is still joining", "if that lasts, see its node's findings".to_owned()),
            Some(name) => (
                "is not healthy",
                format!("mend its node, or if that is lost, remove it with `talforge reset -n {name}`"),
            ),
        };
        let message = format!("etcd has {voting} of {} votes: {} {why}", etcd.members.len(), member.label());
        let mut finding = Diagnostic::error(Code::ETCD_VOTER, message).help(help);
        finding.nodes.extend(member.machine.clone());
        found.push(finding);
    }
    found
}
