//! The flags that live commands share.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use talforge_api::{Address, Fingerprint};
use talforge_config::go;
use talforge_ops::{Scope, Terms};
use talforge_rollout::Timing;

use super::{Consent, Nodes};

/// Longer waits are slips, and would overflow a clock.
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reaching machines")]
pub struct Reach {
    /// Where a machine answers before it has its config, or before `apply` moves it to its `address`
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = for_node::<Address>)]
    pub at: Vec<(String, Address)>,
    /// Trust only the key that a machine in maintenance mode prints on its console
    #[arg(long, value_name = "NAME=FINGERPRINT", value_parser = for_node::<Fingerprint>)]
    pub fingerprint: Vec<(String, Fingerprint)>,
    /// Reach Kubernetes at this URL [default: the cluster's endpoint, or else a control plane]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    pub kubernetes_endpoint: Option<String>,
    /// Sign in to Talos with this file, and need no bundle or key: for status, doctor, logs, reboot, reset and etcd snapshot
    #[arg(long, value_name = "FILE")]
    pub talosconfig: Option<PathBuf>,
    /// Sign in to Kubernetes with this file, in those commands
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// How long to wait for one answer [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub call_timeout: Option<Duration>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Waiting")]
pub struct Patience {
    /// How long a node may take to install, reboot or become healthy [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
}

// For commands that change configs without a reboot.
#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Waiting")]
pub struct Settling {
    /// How long a live change gets to take effect before the node's health is believed [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub settle: Option<Duration>,
}

// For commands that disturb a running cluster.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Waiting")]
pub struct Disruption {
    /// How long a drain may be blocked before the rollout stops [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub drain_timeout: Option<Duration>,
    /// For outages: take no Lease, and go without drains if Kubernetes does not answer
    #[arg(long, help_heading = "Permission")]
    pub no_lock: bool,
    #[command(flatten)]
    pub overrides: Overrides,
}

// What `plan` takes too, since it changes the plan.
#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Permission")]
pub struct Overrides {
    /// Take nodes down without evicting their pods, whatever their disruption budgets say
    #[arg(long)]
    no_drain: bool,
    /// For outages: ask none of the project's gates, and skip the soak
    #[arg(long)]
    ignore_gates: bool,
    /// Disrupt nodes although none of the project's windows is open
    #[arg(long)]
    ignore_windows: bool,
}

impl Overrides {
    /// Adds these flags to `scope`.
    pub fn over(self, scope: Scope) -> Scope {
        let Self { no_drain, ignore_gates, ignore_windows } = self;
        Scope { no_drain, ignore_gates, ignore_windows, ..scope }
    }
}

impl Reach {
    /// The flags that name something of one cluster, and so do not go with `--recursive`.
    pub const FOR_ONE_CLUSTER: [&str; 6] =
        ["names", "at", "fingerprint", "kubernetes_endpoint", "talosconfig", "kubeconfig"];

    /// The picked nodes, reached as these flags say.
    pub fn scope(self, nodes: &Nodes) -> Scope {
        let default = Timing::default();
        Scope {
            nodes: nodes.selection(),
            at: self.at,
            fingerprints: self.fingerprint,
            kubernetes_endpoint: self.kubernetes_endpoint,
            talosconfig: self.talosconfig,
            kubeconfig: self.kubeconfig,
            timing: Timing { call: self.call_timeout.unwrap_or(default.call), ..default },
            ..Scope::default()
        }
    }
}

impl Patience {
    /// The terms of a change that waits this long.
    pub fn terms(&self, mut scope: Scope, consent: Consent) -> Terms {
        if let Some(timeout) = self.timeout {
            scope.timing.node = timeout;
            // A short timeout should not be overrun by a single call.
            scope.timing.call = scope.timing.call.min(timeout.max(Duration::from_secs(2)));
        }
        Terms { scope, consent: consent.into(), ..Terms::default() }
    }
}

impl Disruption {
    /// Adds these flags to `terms`.
    pub fn over(&self, mut terms: Terms) -> Terms {
        let timing = &mut terms.scope.timing;
        timing.drain = self.drain_timeout.unwrap_or(timing.drain.min(timing.node));
        terms.scope = self.overrides.over(terms.scope);
        terms.no_lock = self.no_lock;
        terms
    }
}

/// As Go writes it, such as `90s` or `1h30m`, or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let nanoseconds = || go::duration::parse(text).and_then(|nanoseconds| u64::try_from(nanoseconds).ok());
    let parsed = text.parse().map(Duration::from_secs).ok().or_else(|| nanoseconds().map(Duration::from_nanos));
    let usable = parsed.filter(|duration| !duration.is_zero() && *duration <= LONGEST_WAIT);
    usable.ok_or_else(|| "expected a time of at most a week, such as 90s or 20m".to_owned())
}

fn https_url(text: &str) -> Result<String, String> {
    match url::Url::parse(text) {
        Ok(url) if url.scheme() == "https" => Ok(text.to_owned()),
        _ => Err("expected a URL such as https://10.0.0.11:6443".to_owned()),
    }
}

fn for_node<T: FromStr<Err: Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("expected a node's name, then `=`, then the value")?;
    Ok((name.to_owned(), value.parse().map_err(|error: T::Err| error.to_string())?))
}
