//! Imports a `topf.yaml` and its folders of patches.

mod data;
mod image;
mod layout;
mod patches;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use talforge_config::yaml::Node;
use talforge_config::{
    Base, Capability, Code, Contract, Diagnostic, Diagnostics, KubernetesVersion, Pack, Role, Version,
};

use self::data::Data;
use self::image::Image;
use self::patches::Reader;
pub use self::patches::children;
use crate::bundle::Bundle;
use crate::draft::{Draft, DraftNode, Scope, Setting, Step, free_name, safe_name};
use crate::gotemplate::Value;
use crate::keys::Shape::{Flag, Map, Records, Text};
use crate::keys::{self, KeyChecker, KeyTable};
use crate::references::{has_reference, names_a_relative_file};
use crate::replay::{DEFAULT_DISK, Replay};
use crate::vault::{Secret, Vault};
use crate::{Options, remarks, versions};

pub const FILE_NAMES: [&str; 2] = ["topf.yaml", "topf.yml"];

const CLUSTER: KeyTable = &[
    ("clusterName", Text),
    ("clusterEndpoint", Text),
    ("kubernetesVersion", Text),
    ("secretsProvider", Text),
    ("nodesProvider", Text),
    ("patchesDir", Text),
    ("configDir", Text),
    ("secretsPath", Text),
    ("nodes", Records(&[&[("host", Text), ("ip", Text), ("role", Text)], SHARED])),
];
/// The keys that a node has in common with the top level.
const SHARED: KeyTable = &[
    ("talosVersion", Text),
    ("schematicId", Text),
    ("factory", Text),
    ("platform", Text),
    ("secureboot", Flag),
    ("data", Map),
];

/// A node on its way through the patches.
struct Candidate<'a> {
    entry: &'a Node,
    name: String,
    role: Role,
    talos: Version,
    /// What its templates see.
    context: BTreeMap<String, Value>,
}

struct Importer<'a, 'k> {
    dir: PathBuf,
    root: &'a Node,
    data: Data,
    reader: Reader<'a, 'k>,
    bundle: Bundle,
    talos: Version,
    contract: Contract,
    kubernetes: KubernetesVersion,
    findings: Diagnostics,
}

fn text<'a>(map: &'a Node, key: &str) -> Option<&'a str> {
    map.get(key).and_then(Node::text).filter(|text| !text.is_empty())
}

fn stated<'a>(map: &'a Node, key: &str) -> versions::Stated<'a> {
    Some((text(map, key)?, &map.get(key)?.location))
}

fn setting(key: &'static str, map: &Node, from: &str) -> Option<Setting> {
    let is_encrypted = map.get(from)?.target().location.source.is_secret();
    Some(Setting::text(key, text(map, from)?).at(remarks::place(map, from)).encrypted(is_encrypted))
}

/// The way from a folder to a path, which starts with a dot. Neither need exist.
fn seen_from(folder: &Path, path: &Path) -> PathBuf {
    let [folder, path] = [folder, path].map(|path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    let way = pathdiff::diff_paths(&path, folder).unwrap_or(path);
    if way.starts_with("..") { way } else { Path::new(".").join(way) }
}

fn folder_of(role: Role) -> &'static str {
    if role == Role::Worker { "worker" } else { "control-plane" }
}

/// `out` is the project's folder.
pub fn draft(path: &Path, out: &Path, options: &Options, vault: &mut Vault) -> Result<Draft, Diagnostics> {
    let opened = vault.open(path)?;
    let (comments, remarks) = remarks::read(&opened.on_disk)?;
    let root = opened.document()?;
    let secret = opened.secret.map(Secret::changed).unwrap_or_default();
    let keys = vault.keys;
    let mut importer = Importer::new(path.parent().unwrap_or(Path::new("")), &root, secret, options, vault)?;
    let patches = importer.patches_dir()?;
    importer.settle_versions(&patches, options, keys)?;
    // The second round knows which loops go over maps, so that a template is translated alike for every node.
    importer.trial(&patches)?;
    let candidates = importer.candidates()?;
    let machines =
        candidates.iter().map(|candidate| importer.machine(candidate, &patches)).collect::<Result<Vec<_>, _>>()?;
    let unused = importer.unused(&candidates, &patches);
    let mut vars = importer.data.cluster_vars(&root);
    vars.hidden.extend(importer.reader.environment_vars(&machines));
    let settings = [setting("name", &root, "clusterName"), setting("endpoint", &root, "clusterEndpoint")]
        .into_iter()
        .flatten()
        .collect();
    let stores = importer.stores(out, options, &machines, &unused);
    let Importer { bundle, findings, .. } = importer;
    let nodes_place = remarks::place_or_map(&root, "nodes").clone();
    Ok(Draft {
        settings,
        stores,
        vars,
        machines,
        nodes_place,
        unused,
        bundle,
        files: BTreeMap::new(),
        comments,
        remarks,
        findings,
    })
}

impl<'a, 'k> Importer<'a, 'k> {
    fn new(
        dir: &Path,
        root: &'a Node,
        secret: Secret,
        options: &'a Options,
        vault: &'a mut Vault<'k>,
    ) -> Result<Self, Diagnostics> {
        let mut findings = Diagnostics::default();
        KeyChecker { tool: "topf", read: &str::to_owned, findings: &mut findings }.record(root, &[CLUSTER, SHARED]);
        if findings.has_errors() {
            return Err(findings);
        }
        keys::required(root, "clusterName")?;
        talforge_config::check_endpoint(keys::required(root, "clusterEndpoint")?)
            .map_err(|error| error.at(remarks::place_or_map(root, "clusterEndpoint")))?;
        // These are for trials, until the versions are settled.
        let talos = Pack::newest().release().clone();
        let kubernetes =
            versions::kubernetes(stated(root, "kubernetesVersion"), &talos, options, &mut Diagnostics::default())?;
        if let Some((_, place)) = stated(root, "nodesProvider") {
            let error = Diagnostic::error(
                Code::NOT_IMPORTED,
                "talforge runs no provider, so the nodes that this one lists are not carried over",
            );
            findings.push(error.at(place).help("add the provider's output to `nodes` in a copy of the file"));
        }
        let usual = Some(dir.join(text(root, "secretsPath").unwrap_or("secrets.yaml"))).filter(|path| path.exists());
        let bundle = match options.secrets.as_deref() {
            None if text(root, "secretsProvider").is_some() => Bundle::in_store(),
            given => match given.or(usual.as_deref()) {
                Some(path) if let Some(bundle) = Bundle::of_references(path, vault) => bundle,
                path => Bundle::read(path, vault, |text| Ok(text.to_owned()), &mut findings)?,
            },
        };
        let data = Data::new(root, secret, &mut findings);
        Ok(Self {
            dir: dir.to_owned(),
            root,
            reader: Reader::new(options, vault),
            data,
            bundle,
            contract: versions::contract(&talos),
            talos,
            kubernetes,
            findings,
        })
    }

    /// The nodes as the present versions give them. What it finds is dropped.
    fn trial(&mut self, patches: &Path) -> Result<Vec<DraftNode>, Diagnostics> {
        let known = self.findings.len();
        let machines = self.candidates()?.iter().map(|candidate| self.machine(candidate, patches)).collect();
        self.findings.truncate(known);
        machines
    }

    /// `references`, and `secrets` for a provider.
    fn stores(
        &mut self,
        out: &Path,
        options: &Options,
        machines: &[DraftNode],
        unused: &[(Role, Step)],
    ) -> Vec<Setting> {
        let steps = machines.iter().flat_map(|machine| &machine.steps).chain(unused.iter().map(|(_, step)| step));
        let files = steps.map(|step| &step.content).chain(&self.bundle.file).map(|file| file.text.as_str());
        let root = self.root.to_json().to_string();
        let texts: Vec<&str> = files.chain([root.as_str()]).filter(|text| has_reference(text)).collect();
        if texts.iter().any(|text| names_a_relative_file(text)) {
            let message = "a reference names a file by a relative path, which now starts from the project's folder";
            let help = "mend the path if that is not where topf was run; `talforge validate --resolve` tries it";
            self.findings.push(Diagnostic::warning(Code::IMPORT_REWRITTEN, message).help(help));
        }
        let references = (!texts.is_empty()).then(|| Setting::new("references", Node::seq([Node::plain("vals")])));
        let provider = text(self.root, "secretsProvider").filter(|_| options.secrets.is_none()).map(|program| {
            // A command runs in the project's folder.
            let program = match program.contains('/') && Path::new(program).is_relative() {
                true => talforge_fs::with_slashes(&seen_from(out, &self.dir.join(program))),
                false => program.to_owned(),
            };
            let name = setting("name", self.root, "clusterName");
            let words = [&program, "secrets", "get", text(self.root, "clusterName").unwrap_or_default()];
            Setting::new("secrets", Node::map([("command", Node::seq(words.map(Node::string)))]))
                .at(remarks::place(self.root, "secretsProvider"))
                .encrypted(name.is_some_and(|name| name.is_encrypted))
        });
        provider.into_iter().chain(references).collect()
    }

    fn patches_dir(&self) -> Result<PathBuf, Diagnostic> {
        let Some((name, place)) = stated(self.root, "patchesDir").or(stated(self.root, "configDir")) else {
            return Ok(self.dir.clone());
        };
        let dir = self.dir.join(name.strip_prefix("./").unwrap_or(name));
        if dir.is_dir() {
            Ok(dir)
        } else {
            Err(Diagnostic::error(Code::IMPORT_SOURCE, format!("{} is no folder", dir.display())).at(place))
        }
    }

    fn candidates(&mut self) -> Result<Vec<Candidate<'a>>, Diagnostic> {
        let mut names = HashSet::new();
        let mut candidates = Vec::new();
        for entry in keys::nodes(self.root)? {
            let (host, role) = (keys::required(entry, "host")?, keys::required(entry, "role")?);
            let role = [Role::ControlPlane, Role::Worker]
                .into_iter()
                .find(|known| folder_of(*known) == role)
                .ok_or_else(|| {
                    Diagnostic::error(Code::IMPORT_SOURCE, "`role` must be control-plane or worker")
                        .at(remarks::place_or_map(entry, "role"))
                })?;
            // A node's name is in clear, in paths too, so an encrypted host cannot be it.
            let is_encrypted = setting("name", entry, "host").is_some_and(|host| host.is_encrypted);
            let name =
                free_name(&if is_encrypted { role.to_string() } else { safe_name(host) }, |name| names.contains(name));
            names.insert(name.clone());
            let own = stated(entry, "talosVersion")
                .map(|stated| versions::talos(Some(stated), &Options::default(), &mut self.findings));
            let talos = own.transpose()?.unwrap_or(self.talos.clone());
            candidates.push(Candidate { entry, name, role, talos, context: self.data.context(self.root, entry) });
        }
        // topf bootstraps the control plane that is first by name, and talforge the one that is listed first.
        candidates.sort_by_key(|candidate| {
            (candidate.role == Role::Worker, (candidate.role != Role::Worker).then(|| text(candidate.entry, "host")))
        });
        Ok(candidates)
    }

    /// The node's entry if it has the key, or else the top level.
    fn owner(&self, candidate: &Candidate<'a>, key: &str) -> &'a Node {
        if text(candidate.entry, key).is_some() { candidate.entry } else { self.root }
    }

    fn machine(&mut self, candidate: &Candidate<'a>, patches: &Path) -> Result<DraftNode, Diagnostics> {
        let Candidate { entry, name, role, talos, .. } = candidate;
        let contract = self.contract;
        let (cluster, endpoint) =
            (keys::required(self.root, "clusterName")?, keys::required(self.root, "clusterEndpoint")?);
        let mut replay = Replay::start(
            name,
            &Base::new(*role, contract, cluster, endpoint, &self.kubernetes, &self.bundle.secrets),
            talos,
        )?;
        let mut context = candidate.context.clone();
        let Image { installer, build, schematic, is_board } = self.image(candidate, &mut context)?;
        let mut settings = vec![
            Setting::text("name", name).at(remarks::place(entry, "host")),
            Setting::text("role", role).at(remarks::place(entry, "role")),
            Setting::text("talos", talos).at(remarks::place(self.owner(candidate, "talosVersion"), "talosVersion")),
            Setting::text("contract", contract.min(talos.contract())),
            Setting::text("kubernetes", &self.kubernetes).at(remarks::place(self.root, "kubernetesVersion")),
            // topf leaves the hostname to Talos and the patches.
            Setting::new("hostname", Node::bool(false)),
        ];
        settings.extend(setting("address", entry, "ip").or(setting("address", entry, "host")));
        for built in build.settings(&installer, talos) {
            let from = match built.key {
                "schematic" => "schematicId",
                "image" => "factory",
                key => key,
            };
            let like = setting(built.key, self.owner(candidate, from), from);
            settings.push(Setting { value: built.value.clone(), ..like.unwrap_or(built) });
        }
        settings.extend(is_board.then(|| Setting::text("arch", "arm64")));
        replay.take_installer(0, &installer);
        if contract.has(Capability::UnattendedInstall) {
            settings.push(Setting::text("disk", DEFAULT_DISK));
        }
        let host = text(entry, "host").unwrap_or_default();
        let folders = [
            (Scope::Cluster, patches.join("all")),
            (Scope::Role, patches.join(folder_of(*role))),
            (Scope::Node, patches.join("node").join(host)),
        ];
        let context = Value::Map(context);
        for (scope, folder) in folders {
            for step in self.reader.folder(&folder, scope, &context, &self.data, &mut replay.findings) {
                match step {
                    Ok(step) => replay.take(step),
                    Err(error) => replay.lose(error),
                }
            }
        }
        let replayed = replay.finish(&mut settings);
        self.findings.extend(replayed.findings);
        Ok(DraftNode {
            name: name.clone(),
            role: *role,
            talos: replayed.talos,
            place: entry.location.clone(),
            settings,
            vars: self.data.node_vars(entry),
            schematic,
            steps: replayed.steps,
            expected: replayed.config,
            rendered_as: Some(format!("{host}.yaml")),
        })
    }

    /// The patches of a role that no node has. Those of a node that is gone are only reported.
    fn unused(&mut self, candidates: &[Candidate], patches: &Path) -> Vec<(Role, Step)> {
        let hosts: HashSet<_> = candidates.iter().filter_map(|candidate| text(candidate.entry, "host")).collect();
        let folders = children(&patches.join("node")).unwrap_or_default();
        for folder in folders.iter().filter(|path| {
            path.is_dir() && !path.file_name().is_some_and(|name| hosts.contains(&*name.to_string_lossy()))
        }) {
            let message = format!("{} is for no node of the cluster, so it is left out", folder.display());
            self.findings.push(Diagnostic::warning(Code::IMPORT_IGNORED, message));
        }
        let absent = [Role::ControlPlane, Role::Worker]
            .into_iter()
            .find(|role| candidates.iter().all(|candidate| candidate.role != *role));
        let mut unused = Vec::new();
        if let Some((role, folder)) = absent.map(|role| (role, patches.join(folder_of(role)))) {
            for step in self.reader.unrun_folder(&folder, &self.data) {
                match step {
                    Ok(step) => unused.extend(crate::documents::split(step).into_iter().map(|step| (role, step))),
                    Err(mut error) => {
                        error.severity = talforge_config::Severity::Warning;
                        self.findings.push(error.help("no node has this role, so the patch is left out"));
                    }
                }
            }
        }
        unused
    }
}
