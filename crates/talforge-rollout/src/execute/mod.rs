//! Carrying out a plan. Every step looks before it acts, so that it can be run again after a kill at any point.

mod bootstrap;
mod config;
mod cycle;
mod dry_run;
mod etcd;
mod health;
mod in_force;
mod install;
mod remove;
mod run;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use talforge_api::Stage;
use talforge_config::{Code, Diagnostic, Diagnostics};

use self::run::Run;
use crate::kubernetes::{KubeError, Lease};
use crate::observe::{Observed, Running, State};
use crate::snapshot::Recipient;
use crate::{Action, Cluster, Error, Observation, Plan, Request, Word, plan};

/// What a run has to say while it works.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// Before the plan is made.
    Preparing(&'a str),
    Stage(&'a str),
    Working {
        node: &'a str,
        doing: &'a str,
    },
    Waiting {
        node: &'a str,
        doing: &'a str,
        why: &'a str,
    },
    Done {
        node: &'a str,
        outcome: &'a str,
    },
    Warning {
        node: &'a str,
        message: &'a str,
    },
}

pub struct Options {
    /// The name under which to hold the Lease, unique to this run. `None` is for outages: no Lease, no drains or
    /// notes if Kubernetes does not answer, and live changes to control planes whatever etcd's health.
    pub holder: Option<String>,
    /// Where the snapshot before a Talos upgrade goes.
    pub snapshot_folder: PathBuf,
    pub snapshot_recipients: Vec<Recipient>,
}

/// A plan, and the Lease that keeps other runs from making it stale.
pub struct Rollout<'a> {
    cluster: &'a Cluster,
    request: &'a Request,
    options: Options,
    report: &'a (dyn Fn(Event) + Sync),
    lease: Option<Lease>,
    seen: Observation,
    plan: Plan,
}

impl<'a> Rollout<'a> {
    /// Observes and plans. If there is anything to do to a running cluster, it takes the Lease and plans again.
    pub async fn prepare(
        cluster: &'a Cluster,
        request: &'a Request,
        options: Options,
        report: &'a (dyn Fn(Event) + Sync),
    ) -> Result<Self, Error> {
        let seen = cluster.observe().await;
        check_unlisted(request, &seen)?;
        let plan = plan(request, &seen);
        let mut rollout = Self { cluster, request, options, report, lease: None, seen, plan };
        if !matches!(request, Request::Apply { .. } | Request::Reboot { .. } | Request::Reset { everything: false, .. })
        {
            return Ok(rollout);
        }
        rollout.wait_for_kubernetes().await;
        if rollout.plan.changes_anything() || rollout.in_motion(&mut HashSet::new()).is_some() {
            rollout.lock().await?;
            rollout.wait_for_calm().await;
        }
        Ok(rollout)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Fails if the cluster would now get another plan, as it may after a long look at this one.
    pub async fn check_current(&mut self) -> Result<(), Error> {
        let approved = self.plan.digest.clone();
        self.refresh().await;
        if self.plan.digest == approved { Ok(()) } else { Err(Error::Stale) }
    }

    pub async fn execute(&self) -> Result<(), Error> {
        if let Some(refusal) = self.plan.refusals.first() {
            return Err(Error::Refused(refusal.to_string()));
        }
        let run = Run {
            cluster: self.cluster,
            request: self.request,
            options: &self.options,
            lease: self.lease.as_ref(),
            has_cluster: self.seen.exists(),
            has_quorum: self.seen.etcd.is_some(),
            has_kubernetes: self.seen.kubernetes.is_ok(),
            adds_members: [Word::Bootstrap, Word::Install].iter().any(|word| self.plan.allow.contains(word)),
            awaits_bootstrap: AtomicBool::new(self.plan.steps().any(|step| matches!(step.action, Action::Bootstrap))),
            has_watched_peers: AtomicBool::new(false),
            report: self.report,
        };
        let mut has_new_talos = true;
        for (index, stage) in self.plan.stages.iter().enumerate() {
            if has_new_talos {
                run.dry_runs(&self.plan.stages[index..]).await.map_err(Error::Stopped)?;
            }
            run.stage(stage).await.map_err(Error::Stopped)?;
            has_new_talos = stage.steps.iter().any(|step| matches!(step.action, Action::Upgrade { .. }));
        }
        Ok(())
    }

    /// Frees the Lease. A rollout that is only dropped leaves it to lapse.
    pub async fn release(self) {
        if let Some(lease) = &self.lease {
            lease.release().await;
        }
    }

    async fn refresh(&mut self) {
        self.seen = self.cluster.observe().await;
        self.plan = plan(self.request, &self.seen);
    }

    /// A killed run may have left the API server restarting.
    async fn wait_for_kubernetes(&mut self) {
        let timing = &self.cluster.timing;
        let mut patience = timing.patience(timing.grace().max((timing.lease * 2).min(timing.node)));
        while self.options.holder.is_some() && may_be_restarting(&self.seen) && patience.pause().await {
            (self.report)(Event::Preparing("waiting for Kubernetes to answer"));
            self.refresh().await;
        }
    }

    async fn lock(&mut self) -> Result<(), Error> {
        let Some(holder) = self.options.holder.as_ref().filter(|_| self.seen.exists()) else { return Ok(()) };
        if let Err(reason) = &self.seen.kubernetes {
            // A refusal says more, and nothing is going to run.
            return if self.plan.refusals.is_empty() { Err(Error::NoLease(reason.clone())) } else { Ok(()) };
        }
        let timing = &self.cluster.timing;
        let mut patience = timing.patience((timing.lease * 2).min(timing.node));
        let report = |message: String| (self.report)(Event::Preparing(&message));
        self.lease = loop {
            match Lease::acquire(&self.cluster.kubernetes, holder, timing, &report).await {
                Ok(lease) => break Some(lease),
                Err(error) if error.is_transient() && patience.pause().await => {}
                Err(error @ KubeError::Busy { .. }) => return Err(error.into()),
                Err(error) => return Err(Error::NoLease(error.to_string())),
            }
        };
        self.refresh().await;
        Ok(())
    }

    /// Lets whatever a killed run set going come to rest, so that the plan is not made of a passing state.
    async fn wait_for_calm(&mut self) {
        let timing = &self.cluster.timing;
        let mut patience = timing.patience(timing.node);
        let mut unsteady = HashSet::new();
        while let Some(motion) = self.in_motion(&mut unsteady) {
            (self.report)(Event::Preparing(&motion));
            if !patience.pause().await {
                return;
            }
            self.refresh().await;
        }
    }

    /// `unsteady` collects the machines that were seen to install or go down. Their silence is a reboot.
    fn in_motion(&self, unsteady: &mut HashSet<String>) -> Option<String> {
        for node in &self.seen.nodes {
            let Some(Running { status, .. }) = node.running() else { continue };
            if matches!(status.stage, Stage::Installing | Stage::Rebooting | Stage::Upgrading) {
                unsteady.insert(node.name.clone());
            }
        }
        if self.lease.is_some() && self.seen.kubernetes.is_err() {
            return Some("waiting for Kubernetes to answer".to_owned());
        }
        let removing = matches!(self.request, Request::Reset { .. });
        // A learner refuses nearly every call, so it is never healthy. That its machine runs it is all there is to see.
        let is_joining = |node: &&Observed| {
            let member = self.seen.etcd.as_ref().and_then(|etcd| etcd.member(&node.name));
            member.is_some_and(|member| member.learner) && node.running().is_some_and(Running::has_etcd_data)
        };
        if !removing && let Some(learner) = self.seen.control_planes().find(is_joining) {
            return Some(format!("waiting for {} to join etcd", learner.name));
        }
        let recently_noted = |node: &Observed| node.note().is_some_and(|note| note.age() < self.cluster.timing.node);
        let moving = |node: &&Observed| match &node.state {
            State::Configured(running) => {
                let is_member = || {
                    self.seen
                        .etcd
                        .as_ref()
                        .is_some_and(|etcd| etcd.member(&node.name).is_some_and(|member| member.healthy))
                };
                !running.is_steady() && running.status.stage != Stage::Unknown
                    || !removing
                        && recently_noted(node)
                        && node.unfinished().is_none()
                        && node.is_control_plane()
                        && !is_member()
            }
            State::Silent(_) => (recently_noted(node) || unsteady.contains(&node.name)) && !removing,
            _ => false,
        };
        let node = self.seen.nodes.iter().find(moving)?;
        Some(format!("waiting for {} to come back", node.name))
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

/// A rollout takes down one control plane at most, so with more of them silent there is an outage.
fn may_be_restarting(seen: &Observation) -> bool {
    let silent = seen.control_planes().filter(|node| matches!(node.state, State::Silent(_))).count();
    seen.kubernetes.is_err() && (silent == 1 || silent == 0 && seen.is_founded())
}
