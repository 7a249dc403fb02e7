//! `talforge reset`.

use clap::Args;
use talforge_ops::Operation;

use super::change::change;
use crate::context::{Context, Outcome, usage};
use crate::flags::{Consent, Disruption, Nodes, Patience, Reach};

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
        if !self.all && self.nodes.selection().is_everything() {
            return Err(usage(
                "say which nodes to reset with `-n NAME`, `--role` or `--group`, or end the cluster with `--all`",
            ));
        }
        let terms = self.disruption.over(self.patience.terms(self.reach.scope(&self.nodes), self.consent));
        let operation = Operation::Reset { whole_disk: self.wipe_system_disk, everything: self.all };
        context.block_on(change(&context.out, context.ops(), operation, terms))
    }
}
