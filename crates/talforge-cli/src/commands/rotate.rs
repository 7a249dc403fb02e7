//! `talforge secrets rotate`.

use std::path::PathBuf;

use clap::Args;
use talforge_config::{Code, Diagnostic};
use talforge_ops::Operation;
use talforge_secrets::rotation::Secret;

use super::change::change;
use super::etcd::Encryption;
use crate::context::{Context, Outcome, usage};
use crate::flags::{Consent, Disruption, Nodes, Patience, Reach, Settling};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge secrets rotate talos-ca\n  talforge secrets rotate tokens --yes --allow rotate,reboot"
)]
pub struct Rotate {
    /// talos-ca, kubernetes-ca, service-account, etcd-key or tokens
    secret: String,
    /// Where the new bundle goes, if the project's is in a store
    #[arg(long, value_name = "FILE")]
    next: Option<PathBuf>,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    disruption: Disruption,
    #[command(flatten)]
    settling: Settling,
}

impl Rotate {
    pub fn run(self, context: &Context) -> Outcome {
        if let Some((message, way)) = Secret::way_around(&self.secret) {
            return Err(Diagnostic::error(Code::ROTATION, message).help(way).into());
        }
        let names = || Secret::ALL.map(Secret::name).join(", ");
        let secret = Secret::ALL.into_iter().find(|secret| secret.name() == self.secret);
        let secret = secret.ok_or_else(|| usage(format!("`{}` is none of {}", self.secret, names())))?;
        let mut terms = self.disruption.over(self.patience.terms(self.reach.scope(&Nodes::default()), self.consent));
        terms.scope.timing.settle = self.settling.settle.unwrap_or(terms.scope.timing.settle);
        let operation = Operation::Rotate { secret, next: self.next, snapshot_encryption: self.encryption.into() };
        context.block_on(change(&context.out, context.ops(), operation, terms))
    }
}
