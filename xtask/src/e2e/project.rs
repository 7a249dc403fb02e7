//! The project that a scenario edits, as a user would.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use talforge_config::{Capability, Secrets};
use talforge_secrets::bundle;

use super::Options;
use super::disk::Disk;
use super::machine::{CP_1, Machine};
use super::network::{TIME_SERVER, relay_url};

/// Official images write to the screen only.
const SERIAL_CONSOLE: &str = "customization:\n  extraKernelArgs: [console=ttyS0]\n";

/// Where a release can do this, it is the harder case for `reset` and `etcd recover`.
const ETCD_PARTITION: &str = "\
apiVersion: v1alpha1
kind: VolumeConfig
name: ETCD
provisioning: {minSize: 1GiB, maxSize: 1GiB}
";

pub struct Project {
    pub folder: PathBuf,
    pub secrets: Secrets,
}

/// The text of the machines' schematic.
pub fn schematic(options: &Options) -> Result<String> {
    match &options.schematic {
        Some(file) => Ok(fs_err::read_to_string(file)?),
        None => Ok(SERIAL_CONSOLE.to_owned()),
    }
}

impl Project {
    /// A new project with no nodes.
    pub fn create(folder: &Path, options: &Options) -> Result<Self> {
        let project = Self { folder: folder.to_owned(), secrets: bundle::generate(options.talos.contract())? };
        project.write("secrets.yaml", &bundle::to_yaml(&project.secrets))?;
        project.write("schematic.yaml", &schematic(options)?)?;

        let mut fragments = Vec::from_iter(options.fragments.as_ref().map(fs_err::canonicalize).transpose()?);
        fragments.push("fragments".into());
        project.write_settings(&json!({
            "name": "e2e",
            "endpoint": format!("https://{}:6443", CP_1.address()),
            "talos": options.talos.to_string(),
            "contract": options.talos.contract().to_string(),
            "kubernetes": options.kubernetes.to_string(),
            "factory": relay_url(),
            "schematic": "schematic.yaml",
            "disk": Disk::System.device(),
            "fragments": fragments,
            "nodes": [],
        }))?;

        let mirror = json!({"name": "*", "endpoints": [{"url": relay_url()}], "skipFallback": true});
        project.document("all/mirror", "RegistryMirrorConfig", mirror)?;
        project.set_time_server(TIME_SERVER)?;
        if options.talos.has(Capability::DedicatedVolumes) {
            project.fragment("controlplane/etcd-partition", ETCD_PARTITION)?;
        }
        Ok(project)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.to_owned(), secrets: bundle::read(&folder.join("secrets.yaml"))? })
    }

    /// Sets a key at the top of `talforge.yaml`.
    pub fn set(&self, key: &str, value: impl ToString) -> Result<()> {
        self.set_value(key, value.to_string().into())
    }

    pub fn set_value(&self, key: &str, value: Value) -> Result<()> {
        let mut settings = self.settings()?;
        settings[key] = value;
        self.write_settings(&settings)
    }

    pub fn unset(&self, key: &str) -> Result<()> {
        let mut settings = self.settings()?;
        settings.as_object_mut().context("the project is no map")?.shift_remove(key);
        self.write_settings(&settings)
    }

    pub fn set_nodes(&self, machines: &[Machine]) -> Result<()> {
        let nodes: Vec<_> = machines.iter().map(|machine| (*machine, machine.address())).collect();
        self.set_nodes_at(&nodes)
    }

    /// Nodes get no `mac`, so that talforge has only what the machines say to tell them apart.
    pub fn set_nodes_at(&self, nodes: &[(Machine, Ipv4Addr)]) -> Result<()> {
        let node = |(machine, address): &(Machine, Ipv4Addr)| json!({"name": machine.name, "role": machine.role().as_str(), "address": address});
        let mut settings = self.settings()?;
        settings["nodes"] = nodes.iter().map(node).collect();
        self.write_settings(&settings)
    }

    /// Gives the first node the MAC of `machine`.
    pub fn set_mac(&self, machine: Machine) -> Result<()> {
        let mut settings = self.settings()?;
        settings["nodes"][0]["mac"] = machine.mac().into();
        self.write_settings(&settings)
    }

    pub fn set_time_server(&self, address: Ipv4Addr) -> Result<()> {
        self.document("all/time", "TimeSyncConfig", json!({"ntp": {"servers": [address]}}))
    }

    /// Writes or replaces a fragment. Its name includes the layer.
    pub fn fragment(&self, name: &str, patch: impl ToString) -> Result<()> {
        self.write(&format!("fragments/{name}.yaml"), &patch.to_string())
    }

    /// Writes or replaces a fragment that is one document.
    pub fn document(&self, name: &str, kind: &str, mut fields: Value) -> Result<()> {
        fields["apiVersion"] = "v1alpha1".into();
        fields["kind"] = kind.into();
        self.fragment(name, format_args!("{fields:#}"))
    }

    /// Writes fields as a document if `config` has one of that kind, and otherwise at a path of the legacy document.
    pub fn either(&self, name: &str, config: &str, kind: &str, path: &str, fields: Value) -> Result<()> {
        if config.contains(&format!("kind: {kind}")) {
            return self.document(name, kind, fields);
        }
        self.fragment(name, path.rsplit('.').fold(fields, |inner, key| json!({key: inner})))
    }

    pub fn remove_fragment(&self, name: &str) -> Result<()> {
        Ok(fs_err::remove_file(self.folder.join(format!("fragments/{name}.yaml")))?)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.folder.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(&self.folder))?;
        Ok(fs_err::write(path, text)?)
    }

    fn settings(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&fs_err::read(self.folder.join("talforge.yaml"))?)?)
    }

    /// JSON is YAML too.
    fn write_settings(&self, settings: &Value) -> Result<()> {
        self.write("talforge.yaml", &format!("{settings:#}\n"))
    }
}
