//! `talforge reset`.

use clap::Args;
use talforge_rollout::Request;

use super::arguments::{Disruption, Patience, Reach};
use super::consent::Consent;
use super::session::{Change, at_once};
use crate::context::{Context, Outcome};
use crate::report::usage;
use crate::selection::Nodes;

/// Take nodes out of the cluster and wipe them back to maintenance mode
///
/// Drains the node, takes it out of etcd, wipes its config and data, and deletes its Node. Of a node that does not
/// answer, or that the project no longer lists, only the etcd member and the Node are removed; `-n` also takes a
/// member's id. Refuses whatever would cost etcd its quorum.
#[derive(Args)]
#[command(after_help = "Examples:\n  talforge reset -n worker-1\n  talforge reset -n cp-3 --yes --allow remove,wipe")]
pub struct Reset {
    /// Wipe every node, and so end the cluster
    #[arg(long, conflicts_with_all = ["names", "role", "groups"])]
    all: bool,
    /// Erase every disk that holds Talos or its data, whole, and power off. The plan names the disks
    #[arg(long)]
    wipe_system_disk: bool,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    disruption: Disruption,
}

impl Reset {
    pub fn run(self, context: &Context) -> Outcome {
        let Self { all, wipe_system_disk, nodes, consent, reach, patience, disruption } = self;
        if !all && nodes.selection().is_everything() {
            return Err(usage(
                "say which nodes to reset with `-n NAME`, `--role` or `--group`, or end the cluster with `--all`",
            ));
        }
        let timing = disruption.over(patience.over(reach.timing()));
        let change = Change { nodes, reach, timing, consent, disruption, takes_unlisted: true, ..Change::default() };
        context.block_on(change.run(
            context,
            context.directory(),
            |session| {
                Ok(Request::Reset { whole_disk: wipe_system_disk, everything: all, unlisted: session.unlisted.clone() })
            },
            at_once,
        ))
    }
}
