//! `talforge gen config`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;
use talforge_config::{
    Base, Config, Contract, Diagnostics, KubernetesVersion, Pack, Patch, Role, Secrets, Source, Version, compatibility,
};
use talforge_secrets::{Talosconfig, bundle};

use crate::context::{Context, Exit, Outcome};
use crate::flags::talosctl;

/// Generate a cluster's configs, as `talosctl gen config` does, but never with comments
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  talforge gen config homelab https://10.0.0.10:6443 --with-secrets secrets.yaml \\\n    \
                        --config-patch @common.yaml -t worker -o - --release v1.12.6"
)]
pub struct Arguments {
    cluster_name: String,
    /// The URL of the Kubernetes API
    endpoint: String,
    /// What to generate
    #[arg(
        short = 't',
        long,
        value_name = "TYPES",
        value_delimiter = ',',
        default_value = "controlplane,worker,talosconfig"
    )]
    output_types: Vec<Output>,
    /// A folder; for a single type, a file, or - for standard output [default: the current folder]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[arg(long, hide = true, conflicts_with = "output")]
    output_dir: Option<PathBuf>,
    /// Overwrite existing files
    #[arg(short, long)]
    force: bool,
    /// A secrets bundle, plain or encrypted [default: new secrets, and so a new cluster]
    #[arg(long, value_name = "FILE")]
    with_secrets: Option<PathBuf>,
    /// The contract: the layout to generate [default: the release's]
    #[arg(long, value_name = "VERSION")]
    talos_version: Option<Contract>,
    /// The Kubernetes release [default: that of the release's talosctl]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<KubernetesVersion>,
    /// The disk to install to
    #[arg(long, value_name = "DEVICE", default_value = "/dev/sda")]
    install_disk: String,
    /// The installer [default: the release's]
    #[arg(long, value_name = "IMAGE")]
    install_image: Option<String>,
    /// A patch, or @FILE, for both roles; may be repeated
    #[arg(long, value_name = "PATCH", allow_hyphen_values = true)]
    config_patch: Vec<String>,
    /// The same for control planes, applied after --config-patch
    #[arg(long, value_name = "PATCH", allow_hyphen_values = true)]
    config_patch_control_plane: Vec<String>,
    /// The same for workers
    #[arg(long, value_name = "PATCH", allow_hyphen_values = true)]
    config_patch_worker: Vec<String>,
    /// More names for the Talos and Kubernetes API certificates
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    additional_sans: Vec<String>,
    /// The cluster's DNS domain
    #[arg(long, value_name = "DOMAIN", default_value = talforge_config::defaults::DNS_DOMAIN)]
    dns_domain: String,
    /// Registry mirrors
    #[arg(long, value_name = "HOST=URL", value_delimiter = ',')]
    registry_mirror: Vec<String>,
    /// Use the discovery service
    #[arg(long, value_name = "BOOL", default_value = "true", action = Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    with_cluster_discovery: bool,
    /// Enable KubeSpan
    #[arg(long, value_name = "BOOL", default_value = "false", action = Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    with_kubespan: bool,
    /// The value of `persist`
    #[arg(short, long, value_name = "BOOL", default_value = "true", action = Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    persist: bool,
    /// Accepted and ignored, like --with-examples
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, value_parser = BoolishValueParser::new())]
    with_docs: Vec<bool>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, value_parser = BoolishValueParser::new())]
    with_examples: Vec<bool>,
    #[arg(long = "version", hide = true, value_parser = ["v1alpha1"])]
    config_version: Option<String>,
    #[command(flatten)]
    release: talosctl::Release,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Output {
    Controlplane,
    Worker,
    Talosconfig,
}

impl Output {
    fn file_name(self) -> &'static str {
        match self {
            Self::Controlplane => "controlplane.yaml",
            Self::Worker => "worker.yaml",
            Self::Talosconfig => "talosconfig",
        }
    }
}

impl Arguments {
    pub fn run(self, context: &Context) -> Outcome {
        let to_stdout = self.output.as_deref() == Some(Path::new("-"));
        ensure!(!to_stdout || self.output_types.len() == 1, "standard output takes one type; choose it with -t");
        let release = self.release.version();
        let contract = self.talos_version.unwrap_or(Pack::for_release(&release)?.release().contract()).known()?;
        let secrets = match &self.with_secrets {
            Some(path) => bundle::read(path)?,
            None => bundle::generate(contract)?,
        };

        let mut texts = self.configs(context, &release, contract, &secrets)?;
        if self.output_types.contains(&Output::Talosconfig) {
            texts.insert(Output::Talosconfig, Talosconfig::admin(&self.cluster_name, &secrets)?.to_yaml());
        }
        if to_stdout {
            context.out.reveal(texts.into_values().collect::<String>())?
        } else {
            self.write(context, texts)?
        }
        Ok(Exit::Done)
    }

    /// Like talosctl, patches both roles whatever is asked for, so a patch that fails on either fails the run.
    fn configs(
        &self,
        context: &Context,
        release: &Version,
        contract: Contract,
        secrets: &Secrets,
    ) -> anyhow::Result<BTreeMap<Output, String>> {
        let pack = Pack::for_release(release)?;
        let default_kubernetes = compatibility::of(pack.release()).map(|row| &row.default_kubernetes);
        let kubernetes =
            self.kubernetes_version.as_ref().or(default_kubernetes).context("give --kubernetes-version")?;
        let installer = self.install_image.clone().unwrap_or_else(|| compatibility::default_installer(release));
        let base = Base {
            install_disk: &self.install_disk,
            install_image: &installer,
            dns_domain: &self.dns_domain,
            additional_sans: self.additional_sans.iter().filter(|name| !name.is_empty()).cloned().collect(),
            registry_mirrors: self.mirrors()?,
            discovery: self.with_cluster_discovery,
            kubespan: self.with_kubespan,
            ..Base::new(Role::Worker, contract, &self.cluster_name, &self.endpoint, kubernetes, secrets)
        };
        let mut shared = talosctl::patches("--config-patch", &self.config_patch, release)?;
        if !self.persist {
            shared.insert(0, Patch::parse(&Source::new("--persist", "persist: false"), release)?);
        }

        let (mut texts, mut warnings) = (BTreeMap::new(), Diagnostics::default());
        for (output, role, flag, own) in [
            (
                Output::Controlplane,
                Role::ControlPlane,
                "--config-patch-control-plane",
                &self.config_patch_control_plane,
            ),
            (Output::Worker, Role::Worker, "--config-patch-worker", &self.config_patch_worker),
        ] {
            let is_wanted = self.output_types.contains(&output);
            if is_wanted || !shared.is_empty() || !own.is_empty() {
                let own = talosctl::patches(flag, own, release)?;
                let mut config = Config::generate(&Base { role, ..base.clone() }, release)?;
                let found = talosctl::apply(&mut config, shared.iter().chain(&own))?;
                if is_wanted {
                    warnings.extend(found);
                    texts.insert(output, config.to_yaml());
                }
            }
        }
        context.out.report(&warnings.grouped());
        Ok(texts)
    }

    fn mirrors(&self) -> anyhow::Result<BTreeMap<String, Vec<String>>> {
        let mut mirrors = BTreeMap::<_, Vec<_>>::new();
        for mirror in &self.registry_mirror {
            let (host, url) = mirror.split_once('=').context("write each --registry-mirror as HOST=URL")?;
            mirrors.entry(host.to_owned()).or_default().push(url.to_owned());
        }
        Ok(mirrors)
    }

    fn write(&self, context: &Context, texts: BTreeMap<Output, String>) -> anyhow::Result<()> {
        let folder = self.output.as_ref().or(self.output_dir.as_ref()).cloned().unwrap_or_default();
        let single_file = if self.output_types.len() == 1 { self.output.as_ref() } else { None };
        let home = single_file.map_or(&*folder, |file| file.parent().unwrap_or(file));
        let journal = talforge_fs::Journal::new(home, "gen config");
        journal.undo()?;
        let (mut batch, mut paths) = (talforge_fs::Batch::default(), Vec::new());
        for (output, text) in texts {
            let path = single_file.cloned().unwrap_or_else(|| folder.join(output.file_name()));
            if !self.force && path.symlink_metadata().is_ok() {
                bail!("{} already exists; --force overwrites it", path.display());
            }
            batch.write_private(&path, text);
            paths.push(path);
        }
        batch.commit_in(&journal)?;
        for path in paths {
            context.out.say(format_args!("Created {}", path.display()));
        }
        Ok(())
    }
}
