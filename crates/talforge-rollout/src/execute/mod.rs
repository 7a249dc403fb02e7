//! Carrying out a plan. Every step looks before it acts, so that it can be run again after a kill at any point.

mod batch;
mod bootstrap;
mod config;
mod cycle;
mod dry_run;
mod etcd;
mod gates;
mod health;
mod hooks;
mod host;
mod in_force;
mod install;
mod prepare;
mod prune;
mod recover;
mod remove;
mod rotate;
mod run;

use std::path::PathBuf;
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Diagnostics};
use tokio::time::Instant;

pub use self::host::{Host, Invocation, Milestone};
use self::run::Run;
use crate::kubernetes::Lease;
use crate::snapshot::Recipient;
use crate::{Approval, Cluster, Error, Observation, Plan, Request};

/// What a run has to say while it works.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "`node` is a name in the project, and the rest is text for people")]
pub enum Event<'a> {
    /// Before the plan is made.
    Preparing(&'a str),
    /// A stage begins, with this heading.
    Stage(&'a str),
    /// A step does something.
    Working { node: &'a str, doing: &'a str },
    /// A step looked, and has to go on waiting. This comes again at each look.
    Waiting { node: &'a str, doing: &'a str, why: &'a str },
    /// A step has ended well.
    Done { node: &'a str, outcome: &'a str },
    /// Something is amiss that stops nothing.
    Warning { node: &'a str, message: &'a str },
}

/// How a run is carried out. None of it changes what reaches a machine.
pub struct Options {
    /// The name under which to hold the Lease, unique to this run. `None` is for outages: no Lease, no drains or
    /// notes if Kubernetes does not answer, and live changes to control planes whatever etcd's health.
    pub holder: Option<String>,
    /// Where the snapshot before a Talos upgrade goes.
    pub snapshot_folder: PathBuf,
    /// Whom that snapshot is encrypted to. With none, it is not.
    pub snapshot_recipients: Vec<Recipient>,
    /// For gates, hooks and windows.
    pub host: Arc<dyn Host>,
}

/// A plan, and the Lease that keeps other runs from making it stale.
pub struct Rollout<'a> {
    cluster: &'a Cluster,
    request: &'a Request,
    options: Options,
    report: &'a (dyn Fn(Event) + Sync),
    lease: Option<Lease>,
    /// From when on no earlier run can have been at work.
    alone_since: Instant,
    seen: Observation,
    plan: Plan,
}

impl<'a> Rollout<'a> {
    /// Observes and plans. If there is anything to do to a running cluster, it takes the Lease and plans again.
    ///
    /// The first plan only decides whether the Lease is needed, so that a run with nothing to do writes nothing. It is
    /// never executed: another rollout may have been at work until the moment that the Lease was taken.
    pub async fn prepare(
        cluster: &'a Cluster,
        request: &'a Request,
        options: Options,
        report: &'a (dyn Fn(Event) + Sync),
    ) -> Result<Self, Error> {
        let (seen, plan) = cluster.plan(request).await;
        check_unlisted(request, &seen)?;
        let mut rollout =
            Self { cluster, request, options, report, lease: None, alone_since: Instant::now(), seen, plan };
        // The Lease lives in Kubernetes, which `up` and a recovery have yet to bring about and `reset --all` ends.
        let takes_lease = matches!(
            request,
            Request::Apply { .. }
                | Request::Reboot { .. }
                | Request::Rotate { .. }
                | Request::Reset { everything: false, .. }
        );
        if !takes_lease {
            rollout.prepare_recovery().await?;
            return Ok(rollout);
        }
        rollout.wait_for_kubernetes().await;
        if rollout.plan.changes_anything() || rollout.is_in_motion() {
            rollout.lock().await?;
            rollout.wait_for_calm().await;
        }
        Ok(rollout)
    }

    /// The plan as it stands. It may have refusals.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Fails if the cluster would now get another plan, as it may after a long look at this one.
    pub async fn check_current(&mut self) -> Result<(), Error> {
        let approved = self.plan.digest.clone();
        self.refresh().await;
        if self.plan.digest == approved { Ok(()) } else { Err(Error::Stale) }
    }

    /// The only way to execute the plan. The result borrows the rollout, so the plan cannot be made anew between the
    /// check and the run.
    pub fn approve(&self, approval: &Approval) -> Result<Approved<'_>, Error> {
        approval.check(&self.plan)?;
        // A rollback wipes its own Lease, so no step can ask for that.
        let lease = self.lease.as_ref().filter(|_| !matches!(self.request, Request::Recover { .. }));
        Ok(Approved(Run::new(self.cluster, &self.plan, &self.options, lease, self.alone_since, self.report)))
    }

    /// Frees the Lease. A rollout that is only dropped leaves it to lapse.
    pub async fn release(self) {
        if let Some(lease) = &self.lease {
            lease.release().await;
        }
    }

    async fn refresh(&mut self) {
        (self.seen, self.plan) = self.cluster.plan(self.request).await;
    }
}

/// A plan that may run. It knows nothing of the request or the project: whatever reaches a machine is in the plan, and
/// so under its digest.
pub struct Approved<'a>(Run<'a>);

impl Approved<'_> {
    /// Runs the stages in order, and stops after the first in which a step fails.
    pub async fn execute(self) -> Result<(), Error> {
        self.0.stages().await
    }
}

/// Suggests no other name, since the command is one that wipes.
fn check_unlisted(request: &Request, seen: &Observation) -> Result<(), Diagnostics> {
    let Request::Reset { unlisted, .. } = request else { return Ok(()) };
    let Some(name) = unlisted.iter().find(|name| matches!(seen.unlisted(name), (None, None))) else { return Ok(()) };
    let cluster = match (&seen.etcd, &seen.kubernetes) {
        (Some(_), Ok(_)) => "nor has the cluster an etcd member or Node of that name",
        _ => "and the cluster cannot be asked whether it has",
    };
    let error = Diagnostic::error(Code::UNKNOWN_NODE, format!("the project has no node `{name}`, {cluster}"));
    Err(error.help("`talforge status` lists both").into())
}
