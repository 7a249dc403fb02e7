//! Imports finished configs: those that nodes run, or a folder of them.

mod built_ins;
mod factor;
mod folder;
mod reading;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use talforge_config::validate::Claims;
use talforge_config::yaml::{Comments, Node};
use talforge_config::{
    Arch, Base, Code, Component, Config, Contract, Diagnostic, Diagnostics, KubernetesVersion, Location, Place,
    Platform, Role, SchematicId, Secrets, Source, Version,
};
use talforge_secrets::bundle;

pub use self::folder::read_folder;
use self::reading::{leaves, load};
use crate::bundle::Bundle;
use crate::draft::{Draft, DraftNode, Setting, Vars, free_name, safe_name};
use crate::vault::Vault;
use crate::{Options, delta, versions};

const CLUSTER_NAME: Place = Place::new("cluster.clusterName", "KubeClusterConfig", "clusterName");

/// How far a contract counts as being from a node that is too old for it. No base has this many values.
const TOO_NEW: usize = 1000;
/// How the paths of the bundle's private keys end, in either layout.
const CA_KEYS: [&str; 5] =
    ["/cluster/ca/key", "/aggregatorCA/key", "/serviceAccount/key", "/issuingCA/key", "/issuer/privateKey"];
/// What each of them counts for if a base lacks its place. A fragment would repeat it, and no rotation could change it.
const REPEATED_KEY: usize = TOO_NEW;

/// One node's finished config.
pub struct Finished {
    /// What to call the node. If this is empty, its hostname.
    pub name: String,
    /// Its YAML, secrets included.
    pub config: Arc<Source>,
    /// None for a config that was read from a file.
    pub running: Option<Running>,
}

/// What a node says of itself.
#[derive(Clone)]
pub struct Running {
    /// Where it answered, as `address` in `talforge.yaml` takes it.
    pub address: String,
    /// The control planes that it was reached through.
    pub via: Vec<String>,
    /// The release that it runs, which its config's installer need not name.
    pub talos: Version,
    /// None if it did not say, or named one that talforge does not know.
    pub platform: Option<Platform>,
    /// Likewise.
    pub arch: Option<Arch>,
    /// Of the image that it booted. None if it reported none.
    pub schematic: Option<SchematicId>,
}

/// A config, decoded by its release.
struct Member<'a> {
    finished: &'a Finished,
    config: Config,
    role: Role,
    kubernetes: KubernetesVersion,
}

/// What all nodes of the cluster have in common.
struct Cluster {
    name: String,
    endpoint: String,
    secrets: Secrets,
}

/// `with_settings`: whether the hostname, disk and installer become settings, or stay in fragments.
pub(crate) fn draft(
    configs: &[Finished],
    with_settings: bool,
    options: &Options,
    vault: &mut Vault,
) -> Result<Draft, Diagnostics> {
    let mut findings = Diagnostics::default();
    // The control planes go first, because the bundle is recovered from the first member and only they have its keys.
    let (mut members, mut workers) = (Vec::new(), Vec::new());
    for finished in configs {
        let member = Member::read(finished, options, &mut findings)?;
        if member.role == Role::Worker { workers.push(member) } else { members.push(member) }
    }
    members.append(&mut workers);
    let first =
        members.first().ok_or_else(|| Diagnostic::error(Code::IMPORT_SOURCE, "there is no config to import"))?;
    let bundle = match &options.secrets {
        Some(path) => Bundle::read(Some(path), vault, |text| Ok(text.to_owned()), &mut findings)?,
        None => Bundle::recovered(recover(first, &mut findings), vault),
    };
    let cluster = Cluster::of(&members, &bundle)?;
    let contracts = cluster.contracts(&members)?;

    let (mut machines, mut edits, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    for (member, contract) in members.iter().zip(contracts) {
        let name = free_name(&member.name(&cluster), |name| names.contains(name));
        names.insert(name.clone());
        let (mut settings, rest) = built_ins::take(member, &name, contract, with_settings, &mut findings)?;
        settings.extend(member.settings(&name, contract, &mut findings));
        edits.push([delta::between(&cluster.base(member, contract)?, &rest), built_ins::kept_auto(&rest)].concat());
        machines.push(DraftNode {
            name,
            role: member.role,
            talos: member.config.release().clone(),
            place: Location::generated(),
            settings,
            vars: Vars::default(),
            schematic: None,
            steps: Vec::new(),
            expected: member.config.clone(),
            rendered_as: None,
        });
    }
    factor::into_steps(&mut machines, &edits, vault);
    if configs.iter().any(|finished| finished.running.is_none()) {
        findings.push(
            Diagnostic::note(Code::IMPORT_ADDRESS, "a config does not say where its node answers")
                .help("give each node its `address` before a live command"),
        );
    }
    let settings = vec![Setting::text("name", &cluster.name), Setting::text("endpoint", &cluster.endpoint)];
    let (files, comments) = (BTreeMap::new(), Comments::default());
    Ok(Draft {
        settings,
        stores: Vec::new(),
        vars: Vars::default(),
        machines,
        nodes_place: Location::generated(),
        unused: Vec::new(),
        bundle,
        files,
        comments,
        remarks: Vec::new(),
        findings,
    })
}

/// The bundle, from a control plane if there is one.
fn recover(member: &Member, findings: &mut Diagnostics) -> Secrets {
    let mut secrets = bundle::from_config(&member.config);
    if member.role == Role::Worker {
        let warning = Diagnostic::warning(
            Code::IMPORT_SECRETS,
            "a worker's config has no keys of the cluster's authorities, so the bundle lacks them",
        );
        findings.push(
            warning.help("this project can only render workers; import a control plane too, or pass `--secrets FILE`"),
        );
    }
    // Clusters from before discovery have neither. A base needs both, and a fragment then deletes them.
    if secrets.cluster_id.is_empty() || secrets.cluster_secret.is_empty() {
        let fresh = bundle::quick();
        if secrets.cluster_id.is_empty() {
            secrets.cluster_id = fresh.cluster_id;
        }
        if secrets.cluster_secret.is_empty() {
            secrets.cluster_secret = fresh.cluster_secret;
        }
    }
    secrets
}

impl<'a> Member<'a> {
    fn read(finished: &'a Finished, options: &Options, findings: &mut Diagnostics) -> Result<Self, Diagnostics> {
        let config = load(finished, options)?;
        let role = config.role().ok_or_else(|| {
            Diagnostic::error(Code::IMPORT_SOURCE, "`machine.type` names no role")
                .at(&Location::whole(&finished.config))
        })?;
        let kubernetes = match Component::Kubelet.image(&config).or_else(|| Component::ApiServer.image(&config)) {
            Some(image) => image.version,
            None => versions::kubernetes(None, config.release(), options, findings)?,
        };
        Ok(Self { finished, config, role, kubernetes })
    }

    fn hostname(&self) -> Option<&str> {
        self.config.hostname().map(|name| name.str())
    }

    /// talhelper puts the cluster's name before a node's in the name of its file.
    fn name(&self, cluster: &Cluster) -> String {
        let name = self.finished.name.as_str();
        let is_own = |hostname: &&str| name.is_empty() || name == format!("{}-{hostname}", cluster.name);
        safe_name(self.hostname().filter(is_own).unwrap_or(name))
    }

    fn settings(&self, name: &str, contract: Contract, findings: &mut Diagnostics) -> Vec<Setting> {
        let mut settings = vec![
            Setting::text("talos", self.config.release()),
            Setting::text("contract", contract),
            Setting::text("kubernetes", &self.kubernetes),
        ];
        if let Some(running) = &self.finished.running {
            let host =
                running.address.parse::<talforge_project::Address>().map(|address| address.host).unwrap_or_default();
            if Claims::of(&self.config).virtual_ips.iter().any(|shared| shared.value.to_string() == host) {
                let warning = Diagnostic::warning(
                    Code::IMPORT_ADDRESS,
                    "this node was reached at an address that moves between nodes",
                );
                findings.push(warning.help("give it its own `address` before a live command").node(name));
            } else {
                settings.push(Setting::text("address", &running.address));
            }
            settings.extend(running.arch.filter(|arch| *arch != Arch::Amd64).map(|arch| Setting::text("arch", arch)));
            if !running.via.is_empty() {
                settings.push(Setting::new("via", Node::seq(running.via.iter().map(Node::string))));
            }
        }
        settings
    }
}

impl Cluster {
    fn of(members: &[Member], bundle: &Bundle) -> Result<Self, Diagnostic> {
        let endpoint = members
            .iter()
            .find_map(|member| member.config.endpoint())
            .ok_or_else(|| Diagnostic::error(Code::IMPORT_SOURCE, "no config names the cluster's endpoint"))?;
        let is_foreign = |member: &&Member| {
            !bundle.is_stand_in && bundle::from_config(&member.config).os.crt != bundle.secrets.os.crt
        };
        if let Some(foreign) = members.iter().find(is_foreign) {
            let error = Diagnostic::error(
                Code::IMPORT_SOURCE,
                format!("{} has another Talos authority, so it is of another cluster", foreign.finished.config.name()),
            );
            return Err(error.help("import one cluster at a time, and finish a rotation of its authority first"));
        }
        let name =
            members.iter().find_map(|member| CLUSTER_NAME.find(&member.config)).map_or("cluster", |name| name.str());
        Ok(Self { name: name.into(), endpoint: endpoint.str().into(), secrets: bundle.secrets.clone() })
    }

    fn base(&self, member: &Member, contract: Contract) -> Result<Config, Diagnostics> {
        let base = Base::new(member.role, contract, &self.name, &self.endpoint, &member.kubernetes, &self.secrets);
        Config::generate(&base, member.config.release())
    }

    /// For each node, the contract whose base is nearest. Of equals, the one that is nearest to all nodes, then the newest.
    fn contracts(&self, members: &[Member]) -> Result<Vec<Contract>, Diagnostics> {
        // A row for each node, with a distance for each contract that its release can read, oldest first.
        let contracts: Vec<Contract> = Contract::all().collect();
        let mut distances: Vec<Vec<usize>> = Vec::new();
        for member in members {
            let own = leaves(&member.config.to_nodes());
            let mut row = Vec::new();
            for contract in contracts.iter().take_while(|contract| **contract <= member.config.release().contract()) {
                let base = leaves(&self.base(member, *contract)?.to_nodes());
                let repeated_keys = own.difference(&base).filter(|path| CA_KEYS.iter().any(|key| path.ends_with(key)));
                row.push(base.symmetric_difference(&own).count() + repeated_keys.count() * REPEATED_KEY);
            }
            distances.push(row);
        }
        let total = |column: usize| distances.iter().map(|row| row.get(column).unwrap_or(&TOO_NEW)).sum::<usize>();
        let totals: Vec<usize> = (0..contracts.len()).map(total).collect();
        let nearest = |row: &Vec<usize>| (0..row.len()).rev().min_by_key(|&column| (row[column], totals[column]));
        Ok(distances.iter().map(|row| nearest(row).map_or(Contract::OLDEST, |column| contracts[column])).collect())
    }
}
