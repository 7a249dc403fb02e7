//! The Lease that keeps two rollouts apart.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::{KubeError, Kubernetes, Result, text};
use crate::Timing;
use crate::kubernetes::request::Request;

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
    ///
    /// The loop ends since watching is limited to `LONGEST_WATCH`, and a lost race leaves a new holder, who then either
    /// renews, which is an error, or is watched in turn.
    pub(crate) async fn acquire(
        kubernetes: &Kubernetes,
        holder: &str,
        timing: &Timing,
        report: &(dyn Fn(String) + Sync),
    ) -> Result<Self> {
        let claim = Claim { kubernetes: kubernetes.clone(), holder: holder.to_owned(), duration: timing.lease };
        let mut watched: Option<(Value, Duration)> = None;
        loop {
            let current = kubernetes.get(LEASES, NAME).await?;
            // It is ours already if the answer to an earlier attempt was lost.
            if let Some(held) = current.as_ref().filter(|lease| !["", holder].contains(&holder_of(lease))) {
                let (first, waited) = watched.get_or_insert_with(|| (held.clone(), Duration::ZERO));
                let has_renewed = first.get("spec") != held.get("spec");
                let (Some(watch), false) = (time_to_watch(held), has_renewed) else {
                    return Err(KubeError::Busy { holder: holder_of(held).to_owned() });
                };
                if *waited < watch {
                    report(format!("checking whether the rollout of {} is still running", holder_of(held)));
                    // Only the pauses count: while the server keeps us waiting, the holder cannot renew either.
                    let pause = timing.poll.min(timing.lease / 10);
                    sleep(pause).await;
                    *waited += pause;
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
        match self.claim.hand_to(&self.claim.holder).await {
            // Somebody wrote it since we looked. If it is still ours, that was our own renewal, which does as well.
            Err(error) if error.has_code(409) => self.claim.held().await.map(drop),
            outcome => outcome,
        }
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
    /// Renews through any outage, until somebody else has the Lease. Each renewal starts on time, since the one before
    /// may hang on a server that has gone, and would use up the time in which a rival looks for a sign of life.
    async fn keep(self) {
        let mut renewals = FuturesUnordered::new();
        let mut due = Instant::now() + self.duration / 5;
        loop {
            tokio::select! {
                () = sleep_until(due) => {
                    renewals.push(self.hand_to(&self.holder));
                    due = Instant::now() + self.duration / 5;
                }
                Some(outcome) = renewals.next() => {
                    if matches!(outcome, Err(KubeError::LeaseLost)) {
                        return;
                    }
                }
            }
        }
    }

    async fn held(&self) -> Result<Value> {
        let lease = self.kubernetes.get(LEASES, NAME).await?;
        lease.filter(|lease| holder_of(lease) == self.holder).ok_or(KubeError::LeaseLost)
    }

    async fn hand_to(&self, holder: &str) -> Result<()> {
        self.write(Some(self.held().await?), holder).await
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
        let request =
            if current.is_some() { Request::replace(LEASES, NAME, &lease) } else { Request::create(LEASES, &lease) };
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
