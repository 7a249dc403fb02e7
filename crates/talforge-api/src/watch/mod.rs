//! Waiting for a machine to be well, and telling when that is in vain.

mod sight;
#[cfg(test)]
mod tests;
mod trouble;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use self::sight::Sight;
use self::trouble::{Proof, Source, Trouble};
use crate::error::mentions;
use crate::log::TalosLog;
use crate::{Client, Error, Result};

/// The log is long, so it is read only this often within one grace.
const LOG_READS_PER_GRACE: u32 = 8;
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
    Reached,
    /// A few words, and after a colon the detail.
    Waiting(String),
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
    /// What the last look showed of an install, if one was under way.
    install: Option<String>,
}

struct Lasting {
    since: Instant,
    /// The component's restarts at that time.
    restarts: u32,
    /// Kubernetes shows why a pull failed only for a moment, so the reason is kept.
    proven: Option<String>,
}

impl Watch {
    /// What the command line and the library use as the grace.
    pub const GRACE: Duration = Duration::from_secs(120);

    /// `grace` is how long a cause must last that might pass, or be left over from the last config.
    pub fn new(until: Readiness, grace: Duration) -> Self {
        Self { until, grace, lasting: BTreeMap::new(), log: TalosLog::default(), log_read: None, install: None }
    }

    /// Looks once, over the Talos API alone. After an error that [may pass](Error::may_pass), look again.
    pub async fn look(&mut self, client: &Client) -> Result<Outlook> {
        match self.try_look(client).await {
            Err(Error::Maintenance { .. }) if self.install.is_some() => {
                let last = self.install.as_deref().unwrap_or_default();
                Ok(Outlook::Hopeless(format!("the install failed, and it is back in maintenance mode; it was {last}")))
            }
            // It may be rebooting, and will then start afresh.
            Err(error @ Error::Silent { sent: false, .. }) => {
                (self.lasting, self.log, self.log_read) = Default::default();
                Err(error)
            }
            outlook => outlook,
        }
    }

    /// Whether the machine was being installed when it last said what it does.
    pub(crate) fn saw_install(&self) -> bool {
        self.install.is_some()
    }

    async fn try_look(&mut self, client: &Client) -> Result<Outlook> {
        let status = client.machine_status().await?;
        if self.until == Readiness::Configured {
            return Ok(Outlook::Reached);
        }
        let mut sight = Sight::read(client, status, self.until).await?;
        if sight.has_reached(self.until) {
            self.lasting.clear();
            self.install = None;
            return Ok(Outlook::Reached);
        }
        sight.read_causes(client).await?;
        if sight.needs_log() && self.log_read.is_none_or(|at| at.elapsed() >= self.grace / LOG_READS_PER_GRACE) {
            self.log = client.talos_log().await?;
            self.log_read = Some(Instant::now());
        }
        let (outlook, source) = self.judge(&sight, Instant::now());
        let Outlook::Hopeless(reason) = &outlook else { return Ok(outlook) };
        let words = match &source {
            Source::None => None,
            Source::Service(id) => client.last_words_of_service(id).await?,
            Source::Pod(pod) => client.last_words_of_pod(pod).await?,
        };
        Ok(with_last_words(reason, &source, words.as_deref()))
    }

    /// The outlook for a machine that has not arrived, and whose log has the last word on a hopeless one.
    fn judge(&mut self, sight: &Sight, now: Instant) -> (Outlook, Source) {
        let troubles = trouble::find(sight, &self.log);
        self.lasting.retain(|subject, _| troubles.iter().any(|trouble| trouble.subject == *subject));
        let waiting = match troubles.first() {
            Some(trouble) => format!("{}: {}", trouble.awaited, trouble.reason),
            None => sight.describe(),
        };
        if !sight.is_going_down() {
            self.install = sight.is_installing().then(|| waiting.clone());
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
        let fresh = || Lasting { since: now, restarts, proven: None };
        let lasting = self.lasting.entry(trouble.subject.clone()).or_insert_with(fresh);
        // The pod was replaced.
        if restarts < lasting.restarts {
            *lasting = fresh();
        }
        let reason = format!("{}: {}", trouble.verdict, trouble.reason);
        let proven = match trouble.proof {
            Proof::Final => return Some(reason),
            Proof::IfItLasts => Some(lasting.proven.insert(reason).clone()),
            Proof::AsBefore => lasting.proven.clone(),
            Proof::IfItRepeats => (restarts >= lasting.restarts.saturating_add(FRESH_RESTARTS)).then_some(reason),
            Proof::None => None,
        };
        if now.duration_since(lasting.since) >= self.grace { proven } else { None }
    }
}

fn with_last_words(reason: &str, source: &Source, words: Option<&str>) -> Outlook {
    let text = words.map_or_else(|| reason.to_owned(), |words| format!("{reason}; its log ends: {words}"));
    if *source == Source::Service("kubelet") && !mentions(&text, &BAD_KUBELET_SETTINGS) {
        return Outlook::Waiting(text);
    }
    Outlook::Hopeless(text)
}
