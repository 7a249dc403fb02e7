//! `talforge reboot`.

use clap::Args;
use talforge_rollout::Request;

use super::arguments::{Disruption, Patience, Reach};
use super::consent::Consent;
use super::session::{Change, at_once};
use crate::context::{Context, Outcome};
use crate::selection::Nodes;

/// Drain and reboot nodes in turn, keeping etcd's quorum
#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge reboot -n worker-1\n  talforge reboot --role worker --yes --allow reboot"
)]
pub struct Reboot {
    /// Go through the firmware instead of starting the kernel directly
    #[arg(long)]
    power_cycle: bool,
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

impl Reboot {
    pub fn run(self, context: &Context) -> Outcome {
        let Self { power_cycle, nodes, consent, reach, patience, disruption } = self;
        let timing = disruption.over(patience.over(reach.timing()));
        let change = Change { nodes, reach, timing, consent, disruption, ..Change::default() };
        context.block_on(change.run(context, context.directory(), |_| Ok(Request::Reboot { power_cycle }), at_once))
    }
}
