//! A new project.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use talforge_config::yaml::quote;
use talforge_config::{
    Capability, Code, Contract, Diagnostic, Diagnostics, KubernetesVersion, Role, Version, compatibility,
};
use talforge_fs::{Batch, Journal};
use talforge_secrets::{bundle, sops};

use crate::editor::{FRAGMENT_SCHEMA, PROJECT_SCHEMA, modeline};
use crate::{Address, Options, PROJECT_FILE, Project};

/// From the range that is reserved for examples, so that no command finds a machine there.
const EXAMPLE_ADDRESS: &str = "192.0.2.11";
const PLAIN_BUNDLE: &str = "secrets.yaml";
const ENCRYPTED_BUNDLE: &str = "secrets.sops.yaml";

const FIRST_FRAGMENT: &str = "\
# A fragment is a Talos patch, as `talosctl gen config --config-patch` takes it. They apply in this order:
#   all/  platform/<platform>/  controlplane/ or worker/  group/<group>/  node/<name>/  final/
#
# machine:
#   certSANs: [talos.example.com]
";

/// The subnet of the network that libvirt comes with.
const LIBVIRT_SUBNET: &str = "192.168.122";
const LIBVIRT_SETTINGS: &str = "\
libvirt:
  uri: qemu:///system
  pool: default
  network: default # it has to hold the addresses below, which are then reserved in it
  cpus: 2
  memory: 3GiB
  diskSize: 20GiB";

/// What is asked of a new project. All that is left out gets a default, which is then written down.
#[derive(Default)]
pub struct Scaffold {
    /// The cluster's name. Default: the folder's.
    pub name: Option<String>,
    /// Default: port 6443 of the first control plane that has an address.
    pub endpoint: Option<String>,
    /// Default: the release of the contract's pack, or else the newest that has a pack.
    pub talos: Option<Version>,
    /// Default: that of the Talos release.
    pub contract: Option<Contract>,
    /// Default: what that release's talosctl would pick.
    pub kubernetes: Option<KubernetesVersion>,
    /// No default: the file gets a line to fill in.
    pub disk: Option<String>,
    /// A control plane at an example address is added if there is none.
    pub nodes: Vec<NewNode>,
    /// More lines for the top of `talforge.yaml`.
    pub settings: Vec<String>,
    /// Of the bundle, the only file with secrets.
    pub encryption: Encryption,
}

/// An entry to write under `nodes`.
pub struct NewNode {
    /// Checked only when the project is created.
    pub name: String,
    /// At least one node ends up a control plane.
    pub role: Role,
    /// [`Scaffold::on_libvirt`] picks a free one where there is none.
    pub address: Option<Address>,
}

/// Whether a new bundle is encrypted, and for whom.
#[derive(Default)]
pub enum Encryption {
    /// If a recipient can be found.
    #[default]
    Found,
    /// For these age public keys.
    For(Vec<String>),
    /// Clear text, kept out of git.
    None,
}

/// What [`Scaffold::create`] wrote.
pub struct Created {
    /// From the project's folder.
    pub files: Vec<PathBuf>,
    /// One of `files`.
    pub bundle: PathBuf,
    /// If not, the bundle is kept out of git, and needs a backup of its own.
    pub is_encrypted: bool,
}

impl Scaffold {
    /// The same project as virtual machines in libvirt's default network: a control plane and a worker, unless told.
    pub fn on_libvirt(mut self) -> Self {
        let node = |name: &str, role| NewNode { name: name.to_owned(), role, address: None };
        if self.nodes.is_empty() {
            self.nodes.push(node("worker-1", Role::Worker));
        }
        if !self.nodes.iter().any(|node| node.role == Role::ControlPlane) {
            self.nodes.insert(0, node("cp-1", Role::ControlPlane));
        }
        let taken: Vec<String> =
            self.nodes.iter().filter_map(|node| Some(node.address.as_ref()?.host.clone())).collect();
        let mut free = (11..255).map(|last| format!("{LIBVIRT_SUBNET}.{last}")).filter(|host| !taken.contains(host));
        for node in self.nodes.iter_mut().filter(|node| node.address.is_none()) {
            node.address = free.next().map(|host| Address { host, port: None });
        }
        self.disk.get_or_insert_with(|| "/dev/vda".to_owned());
        self.settings.push(LIBVIRT_SETTINGS.to_owned());
        self
    }

    /// Writes the project, unless it would not validate or would replace a file. It first undoes a run that was killed.
    pub fn create(&self, dir: &Path) -> Result<Created, Diagnostics> {
        let journal = Journal::new(dir, "init");
        journal.undo()?;
        let taken = [PROJECT_FILE, PLAIN_BUNDLE, ENCRYPTED_BUNDLE].map(|name| dir.join(name));
        if let Some(path) = taken.iter().find(|path| path.symlink_metadata().is_ok()) {
            let error = Diagnostic::error(Code::FILE_EXISTS, format!("{} already exists", path.display()));
            return Err(error.help("a new project needs a folder with no project and no secrets in it").into());
        }
        let rule = match &self.encryption {
            Encryption::Found => sops::Rule::find(&dir.join(ENCRYPTED_BUNDLE), &sops::Keys::from_environment())?,
            Encryption::For(recipients) => Some(sops::Rule::age(recipients)),
            Encryption::None => None,
        };
        let bundle_name = if rule.is_some() { ENCRYPTED_BUNDLE } else { PLAIN_BUNDLE };
        let manifest = self.manifest(dir, bundle_name);
        let project = check(&manifest, bundle_name)?;
        let contract = project.nodes.first().map_or(Contract::NEWEST, |node| node.settings.contract);

        let fragment = modeline(&format!("../../{FRAGMENT_SCHEMA}")) + FIRST_FRAGMENT;
        let mut texts = vec![(PROJECT_FILE, manifest), ("fragments/all/example.yaml", fragment)];
        texts.extend(project.editor_files());
        let has_rules = sops::Rule::for_path(&dir.join(bundle_name))?.is_some();
        if !has_rules && let Some(config) = rule.as_ref().and_then(sops::Rule::to_config) {
            texts.push((".sops.yaml", config));
        }
        texts.retain(|(name, _)| dir.join(name).symlink_metadata().is_err());
        let mut batch = Batch::default();
        // That the bundle is new is what keeps two runs from mixing their files.
        batch.create_private(dir.join(bundle_name), bundle::to_file(&bundle::generate(contract)?, rule.as_ref())?);
        for (name, text) in &texts {
            batch.write(dir.join(name), text.as_str());
        }
        // Git is told first, so that at no moment could `git add` take a clear bundle.
        for name in rule.is_none().then_some(bundle_name).into_iter().chain(["talosconfig", "kubeconfig"]) {
            talforge_fs::keep_out_of_git(&dir.join(name))?;
        }
        batch.commit_in(&journal)?;

        let files = texts.iter().map(|(name, _)| *name).chain([bundle_name, ".gitignore"]).map(PathBuf::from).collect();
        Ok(Created { files, bundle: bundle_name.into(), is_encrypted: rule.is_some() })
    }

    fn manifest(&self, dir: &Path, bundle_name: &str) -> String {
        let packed =
            |contract: Contract| talforge_config::Pack::all().find(|pack| pack.release().contract() == contract);
        let newest = || self.contract.and_then(packed).unwrap_or(talforge_config::Pack::newest()).release().clone();
        let talos = self.talos.clone().unwrap_or_else(newest);
        let contract = self.contract.unwrap_or(talos.contract().min(Contract::NEWEST));
        let known = compatibility::of(&talos).or(compatibility::of(talforge_config::Pack::newest().release()));
        let kubernetes = self.kubernetes.as_ref().or(known.map(|known| &known.default_kubernetes));
        let kubernetes = kubernetes.map(KubernetesVersion::to_string).unwrap_or_default();
        let name = quote(&self.name.clone().unwrap_or_else(|| folder_name(dir)));
        let endpoint = quote(&self.endpoint.clone().unwrap_or_else(|| self.first_endpoint()));
        let mut text = modeline(PROJECT_SCHEMA);
        text += &format!(
            "format: 1\nname: {name}\nendpoint: {endpoint} # the Kubernetes API\n\
             talos: {talos} # the release that the nodes run\n\
             contract: {contract} # the config layout; it moves only through `talforge migrate`\n\
             kubernetes: {kubernetes}\nsecrets: {bundle_name}\n"
        );
        let erased = "# Talos is installed here, and the disk is erased; `talforge discover` lists disks";
        text += &match &self.disk {
            Some(disk) => format!("disk: {} {erased}\n", quote(disk)),
            None if contract.has(Capability::UnattendedInstall) => format!("# disk: /dev/sda {erased}\n"),
            // Talos would refuse a config with no disk, and none is ever guessed.
            None => format!("disk: /dev/CHANGE-ME {erased}\n"),
        };
        text.extend(self.settings.iter().map(|line| format!("{line}\n")));
        text += "nodes:\n";
        if !self.nodes.iter().any(|node| node.role == Role::ControlPlane) {
            let _ = writeln!(text, "  - {{name: cp-1, role: controlplane, address: {EXAMPLE_ADDRESS}}}");
        }
        for NewNode { name, role, address } in &self.nodes {
            let address = address.as_ref().map(|address| format!(", address: {}", quote(&address.to_string())));
            let _ = writeln!(text, "  - {{name: {}, role: {role}{}}}", quote(name), address.unwrap_or_default());
        }
        text
    }

    fn first_endpoint(&self) -> String {
        let control_planes = self.nodes.iter().filter(|node| node.role == Role::ControlPlane);
        let host =
            control_planes.filter_map(|node| node.address.as_ref()).next().map_or(EXAMPLE_ADDRESS, |at| &at.host);
        format!("https://{}", Address { host: host.to_owned(), port: Some(6443) })
    }
}

/// Renders the project in memory, so that a bad flag leaves nothing behind.
fn check(manifest: &str, bundle_name: &str) -> Result<Project, Diagnostics> {
    let mut files = BTreeMap::new();
    files.insert(PROJECT_FILE.into(), manifest.into());
    files.insert(bundle_name.into(), bundle::to_yaml(&bundle::placeholder()).into());
    let project = Project::from_files(files, Options::default())?;
    project.render(&project.nodes.iter().collect::<Vec<_>>())?;
    Ok(project)
}

fn folder_name(dir: &Path) -> String {
    let path = dir.canonicalize().or_else(|_| std::path::absolute(dir)).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> =
        name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "cluster".to_owned() } else { words.join("-") }
}
