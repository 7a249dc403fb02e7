//! `talforge init`.

use std::path::{Path, PathBuf};

use serde::Serialize;
use talforge_config::{Contract, KubernetesVersion, Role, Version};
use talforge_project::{Address, Encryption, NewNode, Scaffold};

use crate::context::{Context, Exit, Outcome};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  talforge init homelab\n  talforge init laptop --libvirt\n  \
    talforge init homelab --controlplane cp-1=10.0.0.11 --worker w-1=10.0.0.21 --disk /dev/nvme0n1")]
pub struct Arguments {
    /// The project's folder [default: that of -C]
    dir: Option<PathBuf>,
    /// The cluster's name [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    /// The Kubernetes API [default: port 6443 of the first control plane]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// The Talos release [default: the newest known]
    #[arg(long, value_name = "VERSION")]
    talos: Option<Version>,
    /// The config layout [default: that of the release]
    #[arg(long, value_name = "VERSION")]
    contract: Option<Contract>,
    /// The Kubernetes release [default: the Talos release's own]
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<KubernetesVersion>,
    /// The disk to install Talos on
    #[arg(long, value_name = "DEVICE")]
    disk: Option<String>,
    /// A control plane; repeat it for several
    #[arg(long = "controlplane", alias = "control-plane", value_name = "NAME[=ADDRESS]", value_parser = machine)]
    control_planes: Vec<NameAndAddress>,
    /// A worker; repeat it for several
    #[arg(long = "worker", value_name = "NAME[=ADDRESS]", value_parser = machine)]
    workers: Vec<NameAndAddress>,
    /// Describe virtual machines on this computer's libvirt, which `talforge up` then creates
    #[arg(long)]
    libvirt: bool,
    /// Encrypt the secrets for this age public key; repeat it for several
    #[arg(long, value_name = "RECIPIENT", value_delimiter = ',')]
    age: Vec<String>,
    /// Leave the secrets in clear text even if there is a recipient
    #[arg(long, conflicts_with = "age")]
    no_encrypt: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    dir: &'a Path,
    files: &'a [PathBuf],
    secrets: &'a Path,
    encrypted: bool,
}

type NameAndAddress = (String, Option<Address>);

fn machine(text: &str) -> anyhow::Result<NameAndAddress> {
    Ok(match text.split_once('=') {
        Some((name, address)) => (name.to_owned(), Some(address.parse()?)),
        None => (text.to_owned(), None),
    })
}

impl Arguments {
    pub fn run(self, context: &Context) -> Outcome {
        let dir = self.dir.map_or_else(|| context.directory().to_owned(), |dir| context.directory().join(dir));
        let dir = dir.strip_prefix(".").ok().filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(&dir);
        let of = |role| move |(name, address)| NewNode { name, role, address };
        let control_planes = self.control_planes.into_iter().map(of(Role::ControlPlane));
        let scaffold = Scaffold {
            name: self.name,
            endpoint: self.endpoint,
            talos: self.talos,
            contract: self.contract,
            kubernetes: self.kubernetes,
            disk: self.disk,
            nodes: control_planes.chain(self.workers.into_iter().map(of(Role::Worker))).collect(),
            settings: Vec::new(),
            encryption: match self.age {
                _ if self.no_encrypt => Encryption::None,
                recipients if recipients.is_empty() => Encryption::Found,
                recipients => Encryption::For(recipients),
            },
        };
        let created = if self.libvirt { scaffold.on_libvirt() } else { scaffold }.create(dir)?;
        if context.out.is_json() {
            let (files, secrets) = (&created.files, &created.bundle);
            context.out.print_json(&Json { dir, files, secrets, encrypted: created.is_encrypted })?;
        }
        let place = if dir == Path::new(".") { "this folder".to_owned() } else { dir.display().to_string() };
        context.out.say(format_args!("Made a project in {place}."));
        context.out.say(super::secrets::keeping(&created.bundle, created.is_encrypted));
        context.out.say(if self.libvirt {
            "Next: `talforge up` in that folder creates the machines and the cluster."
        } else {
            "Next: put your machines and their disk in talforge.yaml, then run `talforge validate` and `talforge up`."
        });
        Ok(Exit::Done)
    }
}
