//! `talforge plan` and `talforge apply`.

use std::time::Duration;

use clap::Args;
use talforge_rollout::snapshot::Recipient;
use talforge_rollout::{Request, Timing};

use super::arguments::{Disruption, Patience, Reach, duration};
use super::consent::Consent;
use super::session::{Change, Session, at_once};
use crate::commands::image::StoreArgs;
use crate::context::{Context, Exit, Outcome};
use crate::selection::Nodes;

/// Show what `apply` would do
///
/// Compares the project with what the nodes really run: their configs, booted Talos, schematics and Kubernetes
/// components. Changes nothing. Fails if a node cannot be asked or the plan cannot be carried out.
#[derive(Args)]
#[command(after_help = "Examples:\n  talforge plan\n  talforge plan --exit-code --json")]
pub struct Plan {
    /// Exit with status 3 if there is anything to do
    #[arg(long)]
    exit_code: bool,
    /// Plan as `apply --no-drain` does
    #[arg(long)]
    no_drain: bool,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    reach: Reach,
}

/// Bring the cluster to the project: new nodes, Talos, config and Kubernetes
///
/// Prints its plan and asks. Control planes change one at a time, workers by `maxUnavailable`, and the first failure
/// stops the rollout. Run again, also after a kill, it goes on from what the cluster reports.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge apply\n  talforge apply --yes --allow upgrade,reboot --expect 3f9c2a7d51e0b684"
)]
pub struct Apply {
    /// Encrypt the etcd snapshot that precedes a Talos upgrade to this age public key; may be repeated
    #[arg(long = "age", value_name = "RECIPIENT", value_delimiter = ',')]
    recipients: Vec<Recipient>,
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
    /// How long a live change gets to take effect before the node's health is believed [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Waiting")]
    settle: Option<Duration>,
    /// After how long a node takes back a network change that cut it off [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Waiting")]
    try_timeout: Option<Duration>,
    #[command(flatten)]
    store: StoreArgs,
}

impl Plan {
    pub fn run(self, context: &Context) -> Outcome {
        context.block_on(async {
            let timing = self.reach.timing();
            let mut session = Session::open(context, context.directory(), &self.nodes, &self.reach, timing).await?;
            if self.no_drain {
                session.cluster.skip_drains();
            }
            let request = request(&session, &self.reach, false)?;
            let plan = talforge_rollout::plan(&request, &session.cluster.observe().await);
            let complete = plan.refusals.is_empty() && plan.skipped.is_empty();
            if context.json() {
                context.write_json(&plan)?;
            } else {
                session.show(&plan)?;
                if complete && plan.stages.is_empty() {
                    session.print("No changes: the cluster matches the project.\n")?;
                }
            }
            Ok(match complete {
                false => Exit::Failed,
                true if self.exit_code && plan.changes_anything() => Exit::Differences,
                true => Exit::Done,
            })
        })
    }
}

impl Apply {
    pub fn run(self, context: &Context) -> Outcome {
        let Self { recipients, nodes, consent, reach, patience, disruption, settle, try_timeout, store } = self;
        let timing = disruption.over(patience.over(reach.timing()));
        let try_window = try_timeout.unwrap_or(timing.try_window);
        let timing = Timing { settle: settle.unwrap_or(timing.settle).min(try_window / 4), try_window, ..timing };
        let change = Change {
            nodes,
            reach,
            timing,
            consent,
            disruption,
            takes_unlisted: false,
            snapshot_recipients: recipients,
            store,
        };
        let request = |session: &Session| request(session, &change.reach, change.disruption.no_lock);
        context.block_on(change.run(context, context.directory(), request, at_once))
    }
}

/// Here `--at` also says where a configured machine is until its new config moves it to its `address`.
fn request(session: &Session, reach: &Reach, outage: bool) -> anyhow::Result<Request> {
    for (name, address) in &reach.at {
        session.cluster.set_former_address(name, address)?;
    }
    Ok(Request::Apply { targets: session.targets()?, outage })
}
