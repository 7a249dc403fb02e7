//! `talforge up`.

use std::cell::Cell;
use std::path::Path;

use clap::{Args, ValueEnum};
use talforge_config::Diagnostic;
use talforge_config::go::base64;
use talforge_rollout::{Plan, Readiness, Request, Word};
use talforge_secrets::Talosconfig;
use talforge_secrets::pki::YEAR;

use super::arguments::{Patience, Reach};
use super::consent::Consent;
use super::session::{Change, Session};
use crate::commands::image::StoreArgs;
use crate::commands::machines::{self, Listening, NetworkBoot};
use crate::context::{Context, Outcome};
use crate::selection::Nodes;

/// Take machines from nothing to a Ready cluster
///
/// Creates the libvirt machines that are missing. Waits for each machine, checks its MAC or UUID, sends its config, rides out the install, bootstraps etcd once and
/// waits for Kubernetes. Writes `talosconfig` and `kubeconfig` into the project, kept out of git. Machines that have a
/// config are left as they are, so it can be run again at any time.
#[derive(Args)]
#[command(after_help = "Examples:\n  talforge up\n  talforge up --yes --at cp-1=192.168.1.57 --timeout 30m\n  \
    sudo talforge up --pxe --interface eth0")]
#[command(mut_group("NetworkBoot", |group| group.requires("pxe")))]
pub struct Up {
    /// How far every node has to get [default: ready, or registered if the config has no CNI]
    #[arg(long, value_name = "STATE")]
    wait: Option<Wait>,
    /// Boot the machines that are to be installed over the network, as `serve` does
    #[arg(long)]
    pxe: bool,
    #[command(flatten)]
    network: NetworkBoot,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Wait {
    Ready,
    Registered,
}

impl Up {
    pub fn run(self, context: &Context) -> Outcome {
        let Self { wait, pxe, network, nodes, consent, reach, patience, store } = self;
        let wait = wait.map(|wait| match wait {
            Wait::Ready => Readiness::Ready,
            Wait::Registered => Readiness::Registered,
        });
        let mut change =
            Change { timing: patience.over(reach.timing()), nodes, consent, reach, store, ..Change::default() };
        let server = pxe.then(|| network.bind()).transpose()?;
        context.block_on(async {
            machines::start_first(context, &mut change).await?;
            bring_up(context, context.directory(), change, wait, server).await
        })
    }
}

pub async fn bring_up(
    context: &Context,
    folder: &Path,
    mut change: Change,
    wait: Option<Readiness>,
    server: Option<Listening>,
) -> Outcome {
    change.consent.allow.extend([Word::Install, Word::Bootstrap]);
    let request = |session: &Session| Ok(Request::Up { targets: session.targets()?, wait });
    let server = Cell::new(server);
    // After the question and before the first wait. The credentials come first, so that a stuck node can be looked at.
    let begin = async |session: &Session<'_>, plan: &Plan| {
        write_credentials(session)?;
        let (mut nodes, installing) = (session.selected()?, plan.installing());
        nodes.retain(|node| installing.contains(node.name.as_str()) && node.settings.libvirt.is_none());
        let Some(server) = server.take().filter(|_| !nodes.is_empty()) else { return Ok(None) };
        server.serve_behind(context, &session.project, &nodes, &change.store.open(context, folder)?).await.map(Some)
    };
    change.run(context, folder, request, begin).await
}

/// Files that exist are never replaced: they may be somebody's own.
fn write_credentials(session: &Session<'_>) -> anyhow::Result<()> {
    let (context, project) = (session.context, &session.project);
    let (talos, kubernetes) = (project.talosconfig(&[Talosconfig::ADMIN], YEAR)?, project.kubeconfig(None)?);
    let credentials = [
        ("talosconfig", talos.to_yaml(), vec![base64::encode(&talos.ca)]),
        ("kubeconfig", kubernetes.to_yaml(), vec![base64::encode(&kubernetes.ca), kubernetes.endpoint]),
    ];
    for (name, text, marks) in credentials {
        let path = project.dir.join(name);
        talforge_fs::keep_out_of_git(&path)?;
        if !path.exists() {
            talforge_fs::create_private(&path, text)?;
            context.say(format_args!("Wrote {name}, kept out of git."));
        } else if !talforge_fs::read(&path).is_ok_and(|file| marks.iter().all(|mark| file.text().contains(mark))) {
            let warning =
                Diagnostic::warning(None, format!("{} is not for this cluster, and was left as it is", path.display()));
            context.report(&[warning.help(format!("`talforge {name} --out {name} --force` replaces it"))]);
        }
    }
    Ok(())
}
