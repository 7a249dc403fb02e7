//! The Lease that keeps two rollouts apart.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::core::Request;
use kube::core::params::PostParams;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::{KubeError, Kubernetes, Result, text};
use crate::Timing;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
pub(super) const NAME: &str = "talforge";
/// Nobody is kept waiting for longer than this to learn whether a holder is alive.
const LONGEST_WATCH: Duration = Duration::from_secs(60);

/// The right to change the cluster. It is renewed until it is released or dropped.
pub struct Lease {
    claim: Claim,
    renewal: JoinHandle<()>,
}

#[derive(Clone)]
struct Claim {
    kubernetes: Kubernetes,
    holder: String,
    duration: Duration,
}

impl Lease {
    /// Takes the Lease. A holder is dead if it is seen not to renew, which needs no agreement between clocks.
    pub(crate) async fn acquire(
        kubernetes: &Kubernetes,
        holder: &str,
        timing: &Timing,
        report: &(dyn Fn(String) + Sync),
    ) -> Result<Self> {
        let claim = Claim { kubernetes: kubernetes.clone(), holder: holder.to_owned(), duration: timing.lease };
        let mut watched: Option<(Value, Instant)> = None;
        loop {
            let current = kubernetes.get(LEASES, NAME).await?;
            if let Some(held) = current.as_ref().filter(|lease| !holder_of(lease).is_empty()) {
                let (first, since) = watched.get_or_insert_with(|| (held.clone(), Instant::now()));
                let watch = time_to_watch(held).filter(|_| first.get("spec") == held.get("spec"));
                if since.elapsed() < watch.ok_or_else(|| KubeError::Busy { holder: holder_of(held).to_owned() })? {
                    report(format!("checking whether the rollout of {} is still running", holder_of(held)));
                    sleep(timing.poll.min(timing.lease / 10)).await;
                    continue;
                }
            }
            match claim.write(current, holder).await {
                Err(error) if error.has_code(409) => sleep(timing.poll / 16).await,
                written => return written.map(|()| Self { renewal: tokio::spawn(claim.clone().keep()), claim }),
            }
        }
    }

    /// Proves that the Lease is still ours, for a whole duration from now.
    pub(crate) async fn confirm(&self) -> Result<()> {
        self.claim.hand_to(&self.claim.holder).await
    }

    /// Frees the Lease. If that fails it lapses by itself.
    pub(crate) async fn release(&self) {
        self.renewal.abort();
        // A renewal that was on its way can cost the first attempt.
        if self.claim.hand_to("").await.is_err_and(|error| error.has_code(409)) {
            let _ = self.claim.hand_to("").await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

impl Claim {
    async fn keep(self) {
        loop {
            sleep(self.duration / 5).await;
            if matches!(self.hand_to(&self.holder).await, Err(KubeError::LeaseLost)) {
                return;
            }
        }
    }

    async fn hand_to(&self, holder: &str) -> Result<()> {
        match self.kubernetes.get(LEASES, NAME).await? {
            Some(lease) if holder_of(&lease) == self.holder => self.write(Some(lease), holder).await,
            _ => Err(KubeError::LeaseLost),
        }
    }

    /// Fails with a conflict unless the Lease is still `current`.
    async fn write(&self, current: Option<Value>, holder: &str) -> Result<()> {
        let metadata = current.as_ref().and_then(|lease| lease.get("metadata")).cloned();
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": metadata.unwrap_or_else(|| json!({"name": NAME})),
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": self.duration.as_secs().max(1),
                "renewTime": format!("{:.6}", Timestamp::now()),
            },
        });
        let (leases, options, body) = (Request::new(LEASES), PostParams::default(), lease.to_string().into_bytes());
        let request =
            if current.is_some() { leases.replace(NAME, &options, body) } else { leases.create(&options, body) };
        self.kubernetes.send(request).await.map(drop)
    }
}

fn holder_of(lease: &Value) -> &str {
    text(lease, "/spec/holderIdentity")
}

/// For how long a held Lease must stay unchanged before it is free. `None` if it is valid for longer than we wait.
fn time_to_watch(lease: &Value) -> Option<Duration> {
    let seconds = lease.pointer("/spec/leaseDurationSeconds").and_then(Value::as_u64).unwrap_or(0);
    let duration = Duration::from_secs(seconds.min(u32::MAX.into()));
    let renewed = text(lease, "/spec/renewTime").parse().unwrap_or(Timestamp::UNIX_EPOCH);
    let age = Timestamp::now().duration_since(renewed).max(SignedDuration::ZERO).unsigned_abs();
    if age > duration {
        // Expired by our clock. A holder whose clock is behind would renew twice in this time.
        return Some(duration.min(LONGEST_WATCH) / 2);
    }
    (duration <= LONGEST_WATCH).then_some(duration)
}
