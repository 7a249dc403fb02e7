//! Imports a `talconfig.yaml`.

mod cluster_fields;
mod dotenv;
mod entry;
mod image;
mod node_fields;
mod patches;
mod reencode;
mod talconfig;
mod typed;
mod variables;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use talforge_config::yaml::Node;
use talforge_config::{
    Base, Capability, Code, Contract, Diagnostic, Diagnostics, KubernetesVersion, Location, Role, Severity, Version,
};

use self::entry::Entry;
use self::talconfig::Talconfig;
use self::variables::Secrecy;
use crate::bundle::Bundle;
use crate::draft::{Content, Draft, DraftNode, Scope, Setting, Step, Vars, free_name, safe_name, set};
use crate::gotemplate::{Template, Value};
use crate::replay::Replay;
use crate::vault::Vault;
use crate::{Options, keys, remarks, versions};

pub const FILE_NAMES: [&str; 2] = ["talconfig.yaml", "talconfig.yml"];

/// talhelper takes the last of these that exists.
const SECRET_FILES: [&str; 4] = ["talsecret.yaml", "talsecret.sops.yaml", "talsecret.yml", "talsecret.sops.yml"];

/// The order in which talhelper builds a config.
#[derive(Clone, Copy)]
enum Stage {
    Layout,
    ClusterFields,
    NodeFields,
    Patches,
    GlobalPatches,
    ExtraManifests,
}

struct Importer<'a, 'k> {
    source: Talconfig,
    vault: &'a mut Vault<'k>,
    bundle: Bundle,
    name: String,
    endpoint: String,
    talos: Version,
    contract: Contract,
    /// talhelper wrote the layout of an alpha release, in which some of Kubernetes is in documents.
    is_alpha_layout: bool,
    kubernetes: KubernetesVersion,
    files: BTreeMap<String, Content>,
    findings: Diagnostics,
}

pub fn draft(path: &Path, options: &Options, vault: &mut Vault) -> Result<Draft, Diagnostics> {
    let latest = draft_of(Importer::new(path, options, vault)?)?;
    let is_alpha_layout = latest.machines.iter().any(|machine| machine.talos.has(Capability::MultidocKubernetes));
    if !is_alpha_layout || !latest.findings.has_errors() {
        return Ok(latest);
    }
    // The last talhelper would stop at those patches too, so an earlier one may have made the configs.
    let mut earlier = draft_of(Importer { is_alpha_layout: false, ..Importer::new(path, options, vault)? })?;
    if earlier.findings.has_errors() {
        return Ok(latest);
    }
    let message =
        "the patches apply only to the layout of v1.13, so the import follows a talhelper from before Talos v1.14";
    let note =
        Diagnostic::note(Code::IMPORT_VERSION, message).help("`--against DIR` compares with talhelper's own output");
    earlier.findings.push(note);
    Ok(earlier)
}

fn draft_of(mut importer: Importer) -> Result<Draft, Diagnostics> {
    let root = importer.source.root.clone();
    let mut machines: Vec<DraftNode> = Vec::new();
    let mut names = HashSet::new();
    for entry in importer.entries(&root)? {
        for (index, address) in importer.addresses(&entry).into_iter().enumerate() {
            let name = free_name(&importer.node_name(&entry), |name| names.contains(name));
            names.insert(name.clone());
            let mut machine = importer.machine(&entry, &name)?;
            machine.settings.extend(address);
            // The comments of an entry with several addresses go to the first of its nodes.
            if index > 0 {
                machine.place = Location::generated();
            }
            machines.push(machine);
        }
    }
    let unused = importer.unused(&root, &machines);
    let settings =
        vec![importer.setting("name", &root, "clusterName"), importer.setting("endpoint", &root, "endpoint")];
    let vars = importer
        .vars(machines.iter().flat_map(|machine| &machine.steps).chain(unused.iter().map(|(_, step)| step)), &machines);
    let Importer { source: Talconfig { comments, remarks, .. }, bundle, files, findings, .. } = importer;
    let nodes_place = remarks::place_or_map(&root, "nodes").clone();
    Ok(Draft {
        settings,
        stores: Vec::new(),
        vars,
        machines,
        nodes_place,
        unused,
        bundle,
        files,
        comments,
        remarks,
        findings,
    })
}

impl<'a, 'k> Importer<'a, 'k> {
    fn new(path: &Path, options: &Options, vault: &'a mut Vault<'k>) -> Result<Self, Diagnostics> {
        let mut findings = Diagnostics::default();
        let source = talconfig::read(path, options, vault, &mut findings)?;
        let (root, variables) = (&source.root, &source.variables);
        let (name, endpoint) = (keys::required(root, "clusterName")?, keys::required(root, "endpoint")?);
        let (name, endpoint) = (variables.read(name), variables.read(endpoint));
        talforge_config::check_endpoint(&endpoint)
            .map_err(|error| error.at(remarks::place_or_map(root, "endpoint")))?;

        let [talos, kubernetes] = ["talosVersion", "kubernetesVersion"]
            .map(|key| root.get(key).map(|node| (variables.read(node.text().unwrap_or_default()), &node.location)));
        let talos =
            versions::talos(talos.as_ref().map(|(text, place)| (text.as_str(), *place)), options, &mut findings)?;
        let kubernetes = kubernetes.as_ref().map(|(text, place)| (text.as_str(), *place));
        let kubernetes = versions::kubernetes(kubernetes, &talos, options, &mut findings)?;

        let usual = SECRET_FILES.iter().map(|name| source.dir.join(name)).rfind(|path| path.exists());
        let expand = |text: &str| match variables.fill_yaml(text) {
            filled if filled.missing.is_empty() => Ok(filled.text),
            filled => Err(format!("it needs the variables {}", filled.missing.join(", "))),
        };
        let bundle = Bundle::read(options.secrets.as_deref().or(usual.as_deref()), vault, expand, &mut findings)?;
        let contract = versions::contract(&talos);
        Ok(Self {
            source,
            vault,
            bundle,
            name,
            endpoint,
            is_alpha_layout: talos.has(Capability::MultidocKubernetes),
            talos,
            contract,
            kubernetes,
            files: BTreeMap::new(),
            findings,
        })
    }

    fn read(&self, node: Option<&Node>) -> String {
        self.source.variables.read(node.and_then(Node::text).unwrap_or_default())
    }

    fn flag(&self, node: Option<&Node>) -> bool {
        Node::plain(self.read(node)).as_bool() == Some(true)
    }

    /// A setting with the value of a key. A variable that is all of it lends its comments.
    fn setting(&self, key: &'static str, map: &Node, from: &str) -> Setting {
        let written = map.get(from).and_then(Node::text).unwrap_or_default();
        let filled = self.source.variables.fill(written);
        let variable =
            self.source.variables.sole(written).map(|variable| &variable.place).filter(|place| place.is_written());
        let is_inlined_secret = map.get(from).is_some_and(|node| node.target().location.source.is_secret());
        let setting = Setting::text(key, filled.text).at(remarks::place(map, from));
        let setting = if ["talos", "kubernetes"].contains(&key) { setting.at(variable) } else { setting };
        setting.encrypted(filled.secrecy == Secrecy::Encrypted || is_inlined_secret)
    }

    /// The nodes, but for those whose config a later one overwrites.
    fn entries<'n>(&mut self, root: &'n Node) -> Result<Vec<Entry<'n>>, Diagnostic> {
        let mut entries: Vec<Entry> = Vec::new();
        let mut files = HashSet::new();
        // Backwards, because of two nodes with one file name the later wins.
        for node in keys::nodes(root)?.into_iter().rev() {
            keys::required(node, "hostname")?;
            let entry = Entry::new(
                root,
                node,
                if self.flag(node.get("controlPlane")) { Role::ControlPlane } else { Role::Worker },
            );
            if self.file_name(&entry).is_none_or(|file| files.insert(file)) {
                entries.push(entry);
            } else {
                let message = "talhelper overwrites this node's config with that of a later node, so it is left out";
                self.findings.push(Diagnostic::warning(Code::IMPORT_IGNORED, message).at(&node.location));
            }
        }
        entries.reverse();
        Ok(entries)
    }

    /// What talhelper calls the file of this node's config. None if its pattern cannot be run.
    fn file_name(&self, entry: &Entry) -> Option<String> {
        let [hostname, address] = ["hostname", "ipAddress"].map(|key| Value::Text(self.read(entry.node.get(key))));
        let role = Value::Text(entry.role.to_string());
        let data = Value::map([
            ("ClusterName", self.name.as_str().into()),
            ("Hostname", hostname),
            ("IPAddress", address),
            ("Role", role),
        ]);
        let pattern = self
            .field(entry, "filenameTmpl")
            .map_or("{{ .ClusterName }}-{{ .Hostname }}.yaml".into(), |field| self.read(Some(field.value)));
        Some(Template::parse(&pattern).ok()?.run(&data, &|_| None, &|_| false).ok()?.text)
    }

    /// A node's name is in clear, in paths too, so it goes without what was encrypted.
    fn node_name(&self, entry: &Entry) -> String {
        let written = entry.node.get("hostname").and_then(Node::text).unwrap_or_default();
        let name = self.source.variables.without_encrypted(written);
        if name.contains(char::is_alphanumeric) { safe_name(&name) } else { entry.role.to_string() }
    }

    /// One item for each machine. Several addresses are several machines if they can share a config.
    fn addresses(&mut self, entry: &Entry) -> Vec<Option<Setting>> {
        let all = self.setting("address", entry.node, "ipAddress");
        let texts = all.value.text().unwrap_or_default().split(',').map(str::trim).filter(|text| !text.is_empty());
        let mut addresses: Vec<_> =
            texts.map(|text| Some(Setting { value: Node::string(text), ..all.clone() })).collect();
        if addresses.len() > 1 && !self.flag(entry.node.get("ignoreHostname")) {
            let message = "a node has one address, so only the first of these is kept";
            self.findings.push(Diagnostic::warning(Code::IMPORT_ADDRESS, message).at(&all.place));
            addresses.truncate(1);
        }
        if addresses.is_empty() { vec![None] } else { addresses }
    }

    fn machine(&mut self, entry: &Entry, name: &str) -> Result<DraftNode, Diagnostics> {
        let base =
            Base::new(entry.role, self.contract, &self.name, &self.endpoint, &self.kubernetes, &self.bundle.secrets);
        let mut replay = Replay::start(name, &base, &self.talos)?;
        let version = |key, from, value: String| Setting {
            value: Node::string(value),
            ..self.setting(key, &self.source.root, from).encrypted(false)
        };
        let mut settings = vec![
            Setting::text("name", name).at(remarks::place(entry.node, "hostname")),
            Setting::text("role", entry.role).at(remarks::place(entry.node, "controlPlane")),
            version("talos", "talosVersion", self.talos.to_string()),
            Setting::text("contract", self.contract),
            version("kubernetes", "kubernetesVersion", self.kubernetes.to_string()),
        ];
        let image = self.image(entry)?;
        self.cluster_fields(entry, &mut replay);
        self.built_ins(entry, name, &image, &mut replay, &mut settings);
        for setting in &image.settings {
            set(&mut settings, setting.clone());
        }
        self.node_fields(entry, &image, &mut replay);
        self.patches(entry, &mut replay);
        let replayed = replay.finish(&mut settings);
        self.findings.extend(replayed.findings);
        Ok(DraftNode {
            name: name.into(),
            role: entry.role,
            talos: replayed.talos,
            place: entry.node.location.clone(),
            settings,
            vars: Vars::default(),
            schematic: image.schematic,
            steps: replayed.steps,
            expected: replayed.config,
            rendered_as: self.file_name(entry),
        })
    }

    /// What `controlPlane` or `worker` says for a role that no node has.
    fn unused(&mut self, root: &Node, machines: &[DraftNode]) -> Vec<(Role, Step)> {
        let absent = [Role::ControlPlane, Role::Worker]
            .into_iter()
            .find(|role| machines.iter().all(|machine| machine.role != *role));
        // The section is replayed for a made-up node. No real node is affected, so its errors only warn.
        let nobody = Node::map([("hostname", Node::string("nobody"))]);
        let Some(entry) = absent.map(|role| Entry::new(root, &nobody, role)).filter(|entry| entry.shared.is_some())
        else {
            return Vec::new();
        };
        let known = self.findings.len();
        let (steps, schematic) =
            self.machine(&entry, "nobody").map(|machine| (machine.steps, machine.schematic)).unwrap_or_default();
        if let Some((name, content)) = schematic {
            let path = format!("schematics/{name}.yaml");
            let message = format!("no node has the role {}, so its schematic is kept, unused, in {path}", entry.role);
            self.findings.push(Diagnostic::warning(Code::IMPORT_BOOT, message));
            self.files.insert(path, Content { template: None, ..content });
        }
        for finding in self.findings.iter_mut().skip(known) {
            finding.nodes.clear();
            finding.severity = Severity::Warning;
        }
        steps.into_iter().filter(|step| step.scope == Scope::Role).map(|step| (entry.role, step)).collect()
    }

    /// The variables that a template names.
    fn vars<'s>(&mut self, steps: impl Iterator<Item = &'s Step>, machines: &'s [DraftNode]) -> Vars {
        let contents = steps
            .map(|step| &step.content)
            .chain(machines.iter().filter_map(|machine| Some(&machine.schematic.as_ref()?.1)));
        let named: HashSet<&str> = contents.flat_map(Content::named_vars).collect();
        let mut used: Vec<_> =
            self.source.variables.0.iter().filter(|(name, _)| named.contains(name.as_str())).collect();
        used.sort_by_key(|(_, variable)| (variable.place.source.name(), variable.place.line()));
        let mut vars = Vars { secret: self.source.secret.clone(), ..Vars::default() };
        for (name, variable) in used {
            let entry = (Node::string(name).at(&variable.place), variables::value(&variable.value));
            if variable.secrecy == Secrecy::Clear {
                vars.clear.push(entry);
            } else {
                self.vault.remember(&variable.value);
                vars.hidden.push(entry);
            }
        }
        vars
    }
}
