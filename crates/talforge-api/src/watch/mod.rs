//! Waiting for a machine to be well, and telling when that is in vain.

pub(crate) mod controllers;
pub(crate) mod sight;
mod standstill;
#[cfg(test)]
mod tests;
pub(crate) mod trouble;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use self::sight::Sight;
use self::standstill::Standstill;
use self::trouble::{Proof, Source, Trouble};
use crate::client::{Container, reconcile};
use crate::error::mentions;
use crate::log::{TalosLog, last_words};
use crate::{Awaited, Client, Error, Result, Stage};

/// The log is long and the list of containers is slow, so they are read only this often within one grace.
const SLOW_READS_PER_GRACE: u32 = 8;
/// A component that waits out a long back-off may be cured already, so only crashes during the wait prove anything.
const FRESH_RESTARTS: u32 = 2;
/// What a kubelet says of settings that it cannot start with. It also exits for reasons that pass.
const BAD_KUBELET_SETTINGS: [&str; 5] = [
    "unknown flag",
    "failed to parse kubelet",
    "failed to validate kubelet",
    "failed to load kubelet",
    "invalid configuration",
];

/// How far a machine has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readiness {
    /// It answers with the cluster's credentials.
    Configured,
    /// Its services run, and on a control plane every component is ready, whatever Kubernetes says of its Node.
    Running,
    /// It runs and has a Node, which is as far as it gets without a CNI.
    Registered,
    /// It runs and its Node is Ready.
    Ready,
}

impl fmt::Display for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Configured => "configured",
            Self::Running => "running",
            Self::Registered => "registered",
            Self::Ready => "Ready",
        })
    }
}

/// What one look at a machine gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// It is as well as the wait asks.
    Reached,
    /// It is on its way, or has a trouble that may still pass.
    Waiting(Awaited),
    /// Waiting cannot cure this. It has Talos's own reason, which may quote a value of the config.
    Hopeless(String),
}

/// Follows one machine through one wait.
pub struct Watch {
    until: Readiness,
    grace: Duration,
    /// The troubles that every look since some time has shown, by subject.
    lasting: BTreeMap<String, Lasting>,
    log: TalosLog,
    log_read: Option<Instant>,
    containers: Vec<Container>,
    containers_read: Option<Instant>,
    standstill: Standstill,
    /// When that was last read, or else when the machine was first seen to be on its way.
    standstill_read: Option<Instant>,
    /// What the last look showed of an install, if one was under way.
    install: Option<String>,
}

struct Lasting {
    since: Instant,
    /// The component's restarts at that time.
    restarts: u32,
    /// Its containers that were seen to exit since, while Talos heard nothing of them.
    exits: BTreeSet<String>,
    /// Kubernetes shows why a pull failed only for a moment, so the reason is kept.
    proven: Option<String>,
}

impl Watch {
    /// What the command line and the library use as the grace.
    pub const GRACE: Duration = Duration::from_secs(120);

    /// `grace` is how long a cause must last that might pass, or be left over from the last config.
    pub fn new(until: Readiness, grace: Duration) -> Self {
        let (lasting, log, log_read, containers, containers_read, install) = Default::default();
        let (standstill, standstill_read) = Default::default();
        Self { until, grace, lasting, log, log_read, containers, containers_read, standstill, standstill_read, install }
    }

    /// Looks once, over the Talos API alone. After an error that [may pass](Error::may_pass), look again.
    pub async fn look(&mut self, client: &Client) -> Result<Outlook> {
        self.look_in_cluster(client, std::future::ready(false)).await
    }

    /// As [`Self::look`], for a caller that can tell whether Kubernetes answers and has a Node. Only then is it known that
    /// a kubelet or a new member of etcd should get through. `is_cluster_up` is awaited only when one does not.
    pub async fn look_in_cluster(
        &mut self,
        client: &Client,
        is_cluster_up: impl Future<Output = bool>,
    ) -> Result<Outlook> {
        match self.try_look(client, is_cluster_up).await {
            Err(Error::Maintenance { .. }) if self.install.is_some() => {
                let last = self.install.as_deref().unwrap_or_default();
                Ok(Outlook::Hopeless(format!("the install failed, and it is back in maintenance mode; it was {last}")))
            }
            // It may be rebooting, and will then start afresh.
            Err(error @ Error::Silent { sent: false, .. }) => {
                *self = Self { install: self.install.take(), ..Self::new(self.until, self.grace) };
                Err(error)
            }
            outlook => outlook,
        }
    }

    /// Whether the machine was being installed when it last said what it does.
    pub(crate) fn saw_install(&self) -> bool {
        self.install.is_some()
    }

    async fn try_look(&mut self, client: &Client, is_cluster_up: impl Future<Output = bool>) -> Result<Outlook> {
        let status = client.machine_status().await?;
        if self.until == Readiness::Configured {
            return Ok(Outlook::Reached);
        }
        let mut sight = Sight::read(client, status, self.until).await?;
        if sight.has_control_plane() {
            // Good news is always checked against a fresh list.
            if sight.has_reached(self.until) || self.is_due(self.containers_read) {
                self.containers = client.control_plane_containers().await?;
                self.containers_read = Some(Instant::now());
            }
            reconcile(&mut sight.pods, &self.containers);
        }
        if sight.has_reached(self.until) {
            self.lasting.clear();
            self.install = None;
            return Ok(Outlook::Reached);
        }
        sight.read_causes(client).await?;
        if sight.needs_log() && self.is_due(self.log_read) {
            self.log = client.talos_log().await?;
            self.log_read = Some(Instant::now());
        }
        if sight.status.stage == Stage::Booting && self.log.has_missed_node_address() {
            sight.lacks_node_address = client.lacks_node_address().await?;
        }
        // Most waits are over before this is first due.
        let started = *self.standstill_read.get_or_insert_with(Instant::now);
        if matches!(sight.status.stage, Stage::Booting | Stage::Running)
            && !sight.is_installing()
            && self.is_due(Some(started))
        {
            self.standstill = Standstill::read(client, &sight, &self.log, is_cluster_up).await?;
            self.standstill_read = Some(Instant::now());
        }
        let (outlook, source) = self.judge(&sight, Instant::now());
        let Outlook::Hopeless(reason) = &outlook else { return Ok(outlook) };
        let words = last_words(&source.last_lines(client).await?.join("\n"));
        Ok(with_last_words(reason, &source, words.as_deref()))
    }

    fn is_due(&self, last_read: Option<Instant>) -> bool {
        last_read.is_none_or(|at| at.elapsed() >= self.grace / SLOW_READS_PER_GRACE)
    }

    /// The outlook for a machine that has not arrived, and whose log has the last word on a hopeless one.
    fn judge(&mut self, sight: &Sight, now: Instant) -> (Outlook, Source) {
        let mut troubles = trouble::find(sight, &self.log);
        troubles.extend(self.standstill.troubles(sight, &self.log));
        self.lasting.retain(|subject, _| troubles.iter().any(|trouble| trouble.subject == *subject));
        let waiting = match troubles.first() {
            Some(trouble) => Awaited::new(trouble.awaited.clone(), &trouble.reason),
            None => sight.describe(),
        };
        if !sight.is_going_down() {
            self.install = sight.is_installing().then(|| waiting.to_string());
        }
        for trouble in troubles {
            if let Some(reason) = self.verdict(&trouble, now) {
                return (Outlook::Hopeless(reason), trouble.source);
            }
        }
        (Outlook::Waiting(waiting), Source::None)
    }

    /// The reason, if the trouble is beyond hope.
    fn verdict(&mut self, trouble: &Trouble, now: Instant) -> Option<String> {
        let restarts = if let Source::Pod(pod) = &trouble.source { pod.state.restarts } else { 0 };
        let fresh = || Lasting { since: now, restarts, exits: BTreeSet::new(), proven: None };
        let lasting = self.lasting.entry(trouble.subject.clone()).or_insert_with(fresh);
        // The pod was replaced.
        if restarts < lasting.restarts {
            *lasting = fresh();
        }
        if let Source::Pod(pod) = &trouble.source
            && pod.is_stale
        {
            lasting.exits.extend(pod.last_exit.iter().map(|exit| exit.container.clone()));
        }
        // The first of those may have exited before the wait began.
        let crashes = (restarts - lasting.restarts).max(lasting.exits.len().saturating_sub(1) as u32);
        let reason = trouble.message();
        let proven = match trouble.proof {
            Proof::Final => return Some(reason),
            Proof::IfItLasts => Some(lasting.proven.insert(reason).clone()),
            Proof::AsBefore => lasting.proven.clone(),
            Proof::IfItRepeats => (crashes >= FRESH_RESTARTS).then_some(reason),
            Proof::None => None,
        };
        if now.duration_since(lasting.since) >= self.grace { proven } else { None }
    }
}

fn with_last_words(reason: &str, source: &Source, words: Option<&str>) -> Outlook {
    let text = words.map_or_else(|| reason.to_owned(), |words| format!("{reason}; its log ends: {words}"));
    if *source == Source::Service("kubelet") && !mentions(&text, &BAD_KUBELET_SETTINGS) {
        return Outlook::Waiting(Awaited::new("waiting for the kubelet", text));
    }
    Outlook::Hopeless(text)
}
