//! Getting to a plan that can be trusted: made under the Lease, of a cluster that is at rest.

use std::collections::HashSet;

use talforge_api::Stage;
use tokio::time::Instant;

use super::{Event, Rollout};
use crate::kubernetes::{KubeError, Lease};
use crate::observe::{Member, Observed, Running, State};
use crate::{Error, Observation, Request};

impl Rollout<'_> {
    /// A killed run may have left the API server restarting.
    pub(super) async fn wait_for_kubernetes(&mut self) {
        let timing = &self.cluster.timing;
        let mut poll = timing.poll_for(timing.grace().max((timing.lease * 2).min(timing.node)));
        while self.options.holder.is_some() && may_be_restarting(&self.seen) && poll.pause().await {
            (self.report)(Event::Preparing("waiting for Kubernetes to answer"));
            self.refresh().await;
        }
    }

    /// Takes the Lease and plans anew. Before the bootstrap there is none to take, and nothing that it would protect.
    pub(super) async fn lock(&mut self) -> Result<(), Error> {
        let Some(holder) = &self.options.holder else { return Ok(()) };
        if !self.seen.exists() {
            return Ok(());
        }
        if let Err(reason) = &self.seen.kubernetes {
            // A refusal says more, and nothing is going to run.
            return if self.plan.refusals.is_empty() { Err(Error::NoLease(reason.clone())) } else { Ok(()) };
        }
        let timing = &self.cluster.timing;
        let mut poll = timing.poll_for((timing.lease * 2).min(timing.node));
        let report = |message: String| (self.report)(Event::Preparing(&message));
        self.lease = loop {
            match Lease::acquire(&self.cluster.kubernetes, holder, timing, &report).await {
                Ok(lease) => break Some(lease),
                Err(error) if error.is_transient() && poll.pause().await => {}
                Err(error @ KubeError::Busy { .. }) => return Err(error.into()),
                Err(error) => return Err(Error::NoLease(error)),
            }
        };
        self.alone_since = Instant::now();
        self.refresh().await;
        Ok(())
    }

    /// Lets whatever a killed run set going come to rest, so that the plan is not made of a passing state. If it does
    /// not within a node's timeout, the state is no passing one, and the plan is made of it.
    pub(super) async fn wait_for_calm(&mut self) {
        let timing = &self.cluster.timing;
        let mut poll = timing.poll_for(timing.node);
        let mut unsteady = HashSet::new();
        while let Some(motion) = self.in_motion(&mut unsteady) {
            (self.report)(Event::Preparing(&motion));
            if !poll.pause().await {
                return;
            }
            self.refresh().await;
        }
    }

    pub(super) fn is_in_motion(&self) -> bool {
        self.in_motion(&mut HashSet::new()).is_some()
    }

    /// What is still moving, in words.
    ///
    /// A machine that reboots looks like one that is off for good, and a plan would skip it or refuse to go on without
    /// its etcd member. So silence counts as motion only with a reason to expect the machine back: a recent note, or
    /// having been seen to go down. `unsteady` keeps the latter from one look to the next.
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
        // A reset is the cure for a machine that will not join or come back, so it must not wait for that.
        let removing = matches!(self.request, Request::Reset { .. });
        if !removing && let Some(learner) = self.seen.control_planes().find(|node| self.is_joining(node)) {
            return Some(format!("waiting for {} to join etcd", learner.name));
        }
        let is_moving = |node: &&Observed| is_between_boots(node) || !removing && self.is_expected_back(node, unsteady);
        let node = self.seen.nodes.iter().find(is_moving)?;
        Some(format!("waiting for {} to come back", node.name))
    }

    /// A learner refuses nearly every call, so it is never healthy. That its machine runs it is all there is to see.
    fn is_joining(&self, node: &Observed) -> bool {
        self.member(node).is_some_and(|member| member.learner) && node.running().is_some_and(Running::has_etcd_data)
    }

    /// Whether a reboot that began a short while ago has yet to end: with an answer, and on a control plane with a
    /// healthy member. A note that is older than a node's timeout promises nothing any more.
    fn is_expected_back(&self, node: &Observed, unsteady: &HashSet<String>) -> bool {
        let recently_noted = node.note().is_some_and(|note| note.age() < self.cluster.timing.node);
        match &node.state {
            State::Silent(_) => recently_noted || unsteady.contains(&node.name),
            State::Configured(_) if node.is_control_plane() => {
                let has_rebooted = recently_noted && node.unfinished().is_none();
                has_rebooted && !self.member(node).is_some_and(|member| member.healthy)
            }
            _ => false,
        }
    }

    fn member(&self, node: &Observed) -> Option<&Member> {
        self.seen.etcd.as_ref()?.member(&node.name)
    }
}

/// A machine that names no stage may never name one, so it is not waited for.
pub(super) fn is_between_boots(node: &Observed) -> bool {
    node.running().is_some_and(|running| !running.is_steady() && running.status.stage != Stage::Unknown)
}

/// A rollout takes down one control plane at most, so with more of them silent there is an outage.
fn may_be_restarting(seen: &Observation) -> bool {
    let silent = seen.control_planes().filter(|node| matches!(node.state, State::Silent(_))).count();
    seen.kubernetes.as_ref().is_err_and(KubeError::is_transient) && (silent == 1 || silent == 0 && seen.is_founded())
}
