//! `talforge up`.

use clap::{Args, ValueEnum};
use talforge_ops::Operation;
use talforge_rollout::Readiness;

use super::change::change;
use crate::context::{Context, Outcome};
use crate::flags::{Consent, NetworkBoot, Nodes, Patience, Reach, StoreArgs};

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge up\n  talforge up --yes --at cp-1=192.168.1.57 --timeout 30m\n  \
    sudo talforge up --pxe --interface eth0")]
#[command(mut_group("NetworkBoot", |group| group.requires("pxe")))]
pub struct Up {
    /// How far every node has to get [default: ready, or registered if neither the config nor a hook brings a CNI]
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
        let wait = self.wait.map(|wait| match wait {
            Wait::Ready => Readiness::Ready,
            Wait::Registered => Readiness::Registered,
        });
        let operation = Operation::Up { wait, network_boot: self.pxe.then(|| self.network.bind()).transpose()? };
        let terms = self.patience.terms(self.reach.scope(&self.nodes), self.consent);
        context.block_on(change(&context.out, &context.ops_with(&self.store), operation, terms))
    }
}
