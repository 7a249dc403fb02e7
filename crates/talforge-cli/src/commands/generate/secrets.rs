//! `talforge gen secrets`.

use std::path::PathBuf;

use talforge_config::{Config, Contract};
use talforge_secrets::bundle;

use crate::context::{Context, Exit, Outcome};
use crate::flags::talosctl::Release;

/// Generate a secrets bundle, or recover one from a running cluster's files
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  talforge gen secrets -o secrets.yaml\n  \
    talforge gen secrets --from-controlplane-config controlplane.yaml")]
pub struct Arguments {
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "secrets.yaml")]
    output_file: PathBuf,
    /// The contract to generate secrets for [default: the release's]
    #[arg(long, value_name = "VERSION")]
    talos_version: Option<Contract>,
    /// Take the secrets from a control plane's config
    #[arg(long, value_name = "FILE")]
    from_controlplane_config: Option<PathBuf>,
    /// Take the Kubernetes authorities from a folder such as /etc/kubernetes/pki
    #[arg(short = 'p', long, value_name = "DIR")]
    from_kubernetes_pki: Option<PathBuf>,
    /// The bootstrap token to use with --from-kubernetes-pki
    #[arg(short = 't', long, value_name = "TOKEN", default_value = "", hide_default_value = true)]
    kubernetes_bootstrap_token: String,
    /// Overwrite the file if it exists
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    release: Release,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Outcome {
        let release = self.release.version();
        let contract = self.talos_version.unwrap_or(release.contract().min(Contract::NEWEST)).known()?;
        let secrets = match (&self.from_kubernetes_pki, &self.from_controlplane_config) {
            (Some(folder), _) => bundle::from_kubernetes_pki(folder, &self.kubernetes_bootstrap_token, contract)?,
            (None, Some(path)) => {
                let (secrets, warnings) =
                    bundle::recover(&Config::load(&talforge_fs::read(path)?.to_secret(), &release)?)?;
                context.out.report(&warnings);
                secrets
            }
            (None, None) => bundle::generate(contract)?,
        };
        let (path, text) = (&self.output_file, bundle::to_yaml(&secrets));
        match self.force {
            _ if path.as_os_str() == "-" => context.out.reveal(text)?,
            true => talforge_fs::write_private(path, text)?,
            false => talforge_fs::create_private(path, text)?,
        }
        Ok(Exit::Done)
    }
}
