//! `talforge etcd snapshot` and `talforge etcd recover`.

use std::path::PathBuf;

use anyhow::Context as _;
use clap::{Args, Subcommand};
use serde_json::json;
use talforge_rollout::Request;
use talforge_rollout::snapshot::{self, Recipient};
use talforge_secrets::sops::Keys;

use super::arguments::{Patience, Reach};
use super::consent::Consent;
use super::session::{Change, SNAPSHOT_FOLDER, Session, at_once};
use crate::commands::image::StoreArgs;
use crate::context::{Context, Exit, Outcome};
use crate::report::usage;
use crate::selection::Nodes;

#[derive(Subcommand)]
pub enum Command {
    Snapshot(Snapshot),
    Recover(Recover),
}

/// Save a snapshot of etcd, with its hash checked
///
/// A snapshot holds all of Kubernetes's Secrets, so only its owner may read the file. It is written whole or not at
/// all.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge etcd snapshot\n  talforge etcd snapshot /backup/etcd.db.age --age age1..."
)]
pub struct Snapshot {
    /// Where to write it; `-` is standard output [default: a new file in the project's snapshots/, kept out of git]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short = 'o', value_name = "FILE", conflicts_with = "file")]
    out: Option<PathBuf>,
    /// Encrypt it to this age public key; may be repeated
    #[arg(long = "age", value_name = "RECIPIENT", value_delimiter = ',')]
    recipients: Vec<Recipient>,
    /// Copy the database from the node's disk. That works without a quorum, but the copy has no hash
    #[arg(long)]
    copy: bool,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    reach: Reach,
}

/// Rebuild etcd from a snapshot after its quorum is lost, and wait until the nodes are Ready
///
/// Wipes the data partition of every control plane, installs those that are in maintenance mode, and restores on the
/// first. Refuses another cluster's snapshot, and refuses while anything shows a quorum or a control plane does not
/// answer. An encrypted snapshot is opened with the age keys that SOPS would use.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge etcd recover snapshots/etcd.db\n  talforge etcd recover etcd.db.age --yes --allow wipe,bootstrap"
)]
pub struct Recover {
    /// The snapshot
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Take a file that has no hash, such as one from `etcd snapshot --copy`
    #[arg(long)]
    skip_hash_check: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    store: StoreArgs,
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Snapshot(command) => context.block_on(command.run(context)),
            Self::Recover(command) => command.run(context),
        }
    }
}

impl Snapshot {
    async fn run(self, context: &Context) -> Outcome {
        let file = self.file.or(self.out);
        let to_stdout = file.as_ref().is_some_and(|file| file.as_os_str() == "-");
        if to_stdout && context.json() {
            return Err(usage("standard output cannot hold both the snapshot and JSON"));
        }
        if let Some(file) = file.as_ref().filter(|file| !to_stdout && !self.force && file.is_file()) {
            anyhow::bail!("{} exists; name another file, or pass --force", file.display());
        }
        let session =
            Session::open(context, context.directory(), &self.nodes, &self.reach, self.reach.timing()).await?;
        let (node, snapshot) = session.cluster.snapshot(self.copy).await?;
        let path = match file {
            _ if to_stdout => return context.write(snapshot.encode(&self.recipients)?).map(|()| Exit::Done),
            Some(folder) if folder.is_dir() => snapshot.save_in(&folder, &self.recipients)?,
            Some(file) => snapshot.save(&file, &self.recipients).map(|()| file)?,
            None => {
                let folder = session.project.dir.join(SNAPSHOT_FOLDER);
                talforge_fs::keep_out_of_git(&folder)?;
                snapshot.save_in(&folder, &self.recipients)?
            }
        };
        if context.json() {
            let encrypted = !self.recipients.is_empty();
            context.write_json(&json!({"path": path, "node": node, "size": snapshot.size(), "sha256": snapshot.sha256(), "encrypted": encrypted}))?;
        } else {
            let checked = if snapshot.has_hash() { "its hash matches" } else { "a copy, with no hash to check" };
            context
                .say(format_args!("Saved {} from {node}; {checked}.", indicatif::HumanBytes(snapshot.size() as u64)));
            context.write(format!("{}\n", path.display()))?;
        }
        Ok(Exit::Done)
    }
}

impl Recover {
    fn run(self, context: &Context) -> Outcome {
        let Self { file, skip_hash_check, consent, reach, patience, store } = self;
        let snapshot = snapshot::Snapshot::read(&file, skip_hash_check, &Keys::from_environment())
            .with_context(|| format!("cannot recover from {}", file.display()))?;
        let change = Change { timing: patience.over(reach.timing()), consent, reach, store, ..Change::default() };
        let request =
            |session: &Session| Ok(Request::Recover { targets: session.targets()?, snapshot: snapshot.clone() });
        context.block_on(change.run(context, context.directory(), request, at_once))
    }
}
