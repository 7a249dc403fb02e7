//! Pulling images. Up to v1.13 Talos retries a failing pull for 20 minutes, and says why only in its log.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use talforge_config::Capability;
use tokio::time::{Instant, sleep};

use super::call::Call;
use super::{Client, Effect, LONG_TIMEOUT};
use crate::log::{PullFailure, TalosLog};
use crate::proto::common::{ContainerDriver, ContainerdInstance, ContainerdNamespace};
use crate::proto::{machine, methods};
use crate::{Code, Error, Result};

const FIRST_LOOK: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// How long a registry may be out of reach.
const PATIENCE: Duration = Duration::from_secs(120);

/// The namespace of containerd that an image is pulled into. One that is in the other does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageStore {
    /// For the installer and the kubelet.
    System,
    /// For pods, the control plane's among them.
    Cri,
}

impl ImageStore {
    pub(super) fn instance(self) -> ContainerdInstance {
        let namespace = if self == Self::System { ContainerdNamespace::System } else { ContainerdNamespace::Cri };
        ContainerdInstance { driver: ContainerDriver::Cri.into(), namespace: namespace.into() }
    }
}

impl Client {
    /// `Unimplemented` before v1.5, which cannot pull on request. Before v1.13 an upgrade does not use what was pulled
    /// here: the call then only shows that the installer can be had.
    pub async fn pull_image(&self, store: ImageStore, image: &str) -> Result<()> {
        if self.version().await?.release.has(Capability::LifecycleService) {
            return self.pull_by_image_service(store, image).await.map(drop);
        }
        let request = machine::ImagePullRequest { namespace: store.instance().namespace, reference: image.to_owned() };
        let pull = self.ask(methods::IMAGE_PULL, request, Effect::Takes(LONG_TIMEOUT));
        self.while_pulling("ImagePull", image, None, pull).await.map(drop)
    }

    pub(super) async fn pull_by_image_service(&self, store: ImageStore, image: &str) -> Result<String> {
        let request =
            machine::ImageServicePullRequest { containerd: Some(store.instance()), image_ref: image.to_owned() };
        let progress = AtomicUsize::new(0);
        let count = || _ = progress.fetch_add(1, Ordering::Relaxed);
        let pull = self.collect::<machine::ImageServicePullResponse>(
            Call::new(methods::IMAGE_SERVICE_PULL.0, Effect::Takes(LONG_TIMEOUT)),
            &request,
            &count,
        );
        let replies = self.while_pulling("Pull", image, Some(&progress), pull).await?;
        replies.into_iter().find_map(|reply| reply.name).ok_or_else(|| self.malformed("the pulled image has no name"))
    }

    /// Makes a call that pulls `image`, and drops it, which ends the pull, once the log shows that it is in vain.
    /// `progress` counts the call's reports, if it gives any.
    pub(super) async fn while_pulling<T>(
        &self,
        method: &'static str,
        image: &str,
        progress: Option<&AtomicUsize>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let before = self.talos_log().await.map_err(Error::before_sending)?;
        tokio::select! {
            biased;
            answer = call => answer,
            failure = self.pull_in_vain(image, &before, progress) => {
                let code = if failure.is_not_found() { Code::NotFound } else { Code::Unknown };
                Err(Error::Refused { address: self.address.clone(), method, code, message: failure.cause })
            }
        }
    }

    /// Returns only if the pull is in vain.
    async fn pull_in_vain(&self, image: &str, before: &TalosLog, progress: Option<&AtomicUsize>) -> PullFailure {
        let mut earlier = before.pull_failures(image).len();
        let (mut pause, mut reports, mut failing_since) = (FIRST_LOOK, 0, None);
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let reports_now = progress.map_or(0, |count| count.load(Ordering::Relaxed));
            let moved = std::mem::replace(&mut reports, reports_now) != reports_now;
            // Reading the log is work for a machine that is busy unpacking.
            if moved && failing_since.is_none() {
                continue;
            }
            let Ok(log) = self.talos_log().await else { continue };
            let mut failures = log.pull_failures(image);
            // Old lines drop out of the log, and a failure that progress has followed is over.
            if moved || failures.len() <= earlier {
                (earlier, failing_since) = (failures.len(), None);
            } else if let Some(failure) = failures.pop() {
                let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
                if failure.is_final() || failure.is_unreachable() && failing_for >= PATIENCE {
                    return failure;
                }
            }
        }
    }
}
