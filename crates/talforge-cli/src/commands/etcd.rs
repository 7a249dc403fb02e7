//! `talforge etcd snapshot` and `talforge etcd recover`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use clap::{Args, Subcommand};
use serde::Serialize;
use talforge_ops::{Operation, SavedSnapshot, SnapshotDestination, SnapshotEncryption};
use talforge_rollout::RollBack;
use talforge_rollout::snapshot::{self, Recipient, Source};
use talforge_secrets::sops::Keys;

use super::change::change;
use crate::context::{Context, Exit, Outcome, usage};
use crate::flags::{Consent, Nodes, Patience, Reach, StoreArgs};

#[derive(Subcommand)]
pub enum Command {
    Snapshot(Snapshot),
    Recover(Recover),
}

/// Save a snapshot of etcd, with its hash checked
///
/// A snapshot holds all of Kubernetes's Secrets, so only its owner may read the file. It is written whole or not at
/// all, and is kept out of git. If the project's bundle is encrypted, so is the file, for the same keys.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge etcd snapshot\n  talforge etcd snapshot /backup/etcd.db.age --age age1...\n  talforge etcd snapshot /backup --keep 14 --talosconfig backup.talosconfig"
)]
pub struct Snapshot {
    /// The file or folder to write it to; `-` is standard output [default: a new file in the project's snapshots/, kept out of git]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short = 'o', value_name = "FILE", conflicts_with = "file")]
    out: Option<PathBuf>,
    #[command(flatten)]
    encryption: Encryption,
    /// Copy the database from the node's disk. That works without a quorum, but the copy has no hash
    #[arg(long)]
    copy: bool,
    /// Then remove this cluster's older snapshots from the folder, until N are left
    #[arg(long, value_name = "N", conflicts_with = "copy")]
    keep: Option<NonZeroUsize>,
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
/// Saves etcd's present data in snapshots/, wipes the data partition of every control plane, installs those that are in
/// maintenance mode, and restores on the first. Refuses another cluster's snapshot, and refuses while a control plane
/// does not answer or, without --roll-back, while anything shows a quorum. An encrypted snapshot is opened with the
/// keys that SOPS would use.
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
    /// Go back to the snapshot although etcd works, and lose all that was written since
    #[arg(long)]
    roll_back: bool,
    /// Roll back even if etcd was last restored from this very snapshot
    #[arg(long, requires = "roll_back")]
    again: bool,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    store: StoreArgs,
}

// Of a snapshot, also the one that precedes a Talos upgrade or a recovery.
#[derive(Args)]
pub struct Encryption {
    /// Encrypt the etcd snapshot to this age public key; may be repeated [default: the keys of the project's bundle]
    #[arg(long = "age", value_name = "RECIPIENT", value_delimiter = ',')]
    recipients: Vec<Recipient>,
    /// Leave the etcd snapshot clear, even if the project's bundle is encrypted
    #[arg(long, conflicts_with = "recipients")]
    no_encrypt: bool,
}

impl From<Encryption> for SnapshotEncryption {
    fn from(Encryption { recipients, no_encrypt }: Encryption) -> Self {
        if recipients.is_empty() && !no_encrypt { Self::LikeBundle } else { Self::For(recipients) }
    }
}

#[derive(Serialize)]
struct Json<'a> {
    path: &'a Path,
    node: &'a str,
    size: u64,
    sha256: &'a str,
    encrypted: bool,
    removed: &'a [PathBuf],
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
        if to_stdout && context.out.is_json() {
            return Err(usage("standard output cannot hold both the snapshot and JSON"));
        }
        if to_stdout && self.keep.is_some() {
            return Err(usage("with --keep, FILE has to be a folder that exists"));
        }
        if let Some(file) = file.as_ref().filter(|file| !to_stdout && !self.force && file.is_file()) {
            anyhow::bail!("{} exists; name another file, or pass --force", file.display());
        }
        let (scope, source) = (self.reach.scope(&self.nodes), if self.copy { Source::Disk } else { Source::Etcd });
        let encryption = self.encryption.into();
        if to_stdout {
            context.out.reveal_stream(&mut context.ops().spool_snapshot(&scope, source, &encryption).await?.file)?;
            return Ok(Exit::Done);
        }
        let destination = file.map_or(SnapshotDestination::Project, SnapshotDestination::Path);
        let SavedSnapshot { node, path, summary, is_encrypted, removed } =
            &context.ops().save_snapshot(&scope, source, &encryption, destination, self.keep).await?;
        if context.out.is_json() {
            let encrypted = *is_encrypted;
            context.out.print_json(&Json {
                path,
                node,
                size: summary.size,
                sha256: &summary.sha256,
                encrypted,
                removed,
            })?;
        } else {
            let checked = if summary.has_hash { "its hash matches" } else { "a copy, with no hash to check" };
            context.out.say(format_args!("Saved {} from {node}; {checked}.", indicatif::HumanBytes(summary.size)));
            for old in removed {
                context.out.say(format_args!("Removed {}.", old.display()));
            }
            context.out.reveal(format!("{}\n", path.display()))?;
        }
        Ok(Exit::Done)
    }
}

impl Recover {
    fn run(self, context: &Context) -> Outcome {
        let snapshot = snapshot::Snapshot::read(&self.file, self.skip_hash_check, &Keys::from_environment())
            .with_context(|| format!("cannot recover from {}", self.file.display()))?;
        let terms = self.patience.terms(self.reach.scope(&Nodes::default()), self.consent);
        let roll_back = match (self.roll_back, self.again) {
            (false, _) => RollBack::No,
            (true, false) => RollBack::Once,
            (true, true) => RollBack::Again,
        };
        let operation = Operation::Recover { snapshot, roll_back, snapshot_encryption: self.encryption.into() };
        context.block_on(change(&context.out, &context.ops_with(&self.store), operation, terms))
    }
}
