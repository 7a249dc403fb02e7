//! `talforge reboot`.

use clap::Args;
use talforge_ops::Operation;

use super::change::change;
use crate::context::{Context, Outcome};
use crate::flags::{Consent, Disruption, Nodes, Patience, Reach};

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
        let terms = self.disruption.over(self.patience.terms(self.reach.scope(&self.nodes), self.consent));
        context.block_on(change(
            &context.out,
            context.ops(),
            Operation::Reboot { power_cycle: self.power_cycle },
            terms,
        ))
    }
}
