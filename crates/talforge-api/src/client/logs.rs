//! Fetching the logs that say why a machine is stuck.

use super::call::joined;
use super::{Client, Effect, StaticPodStatus};
use crate::log::{TalosLog, last_words};
use crate::proto::common::ContainerDriver;
use crate::proto::{machine, methods};
use crate::{Error, Result};

/// Enough to get past a program's farewell to the error that it ended on.
const LAST_LINES: i32 = 20;

impl Client {
    /// What Talos itself has logged in this boot. Empty if the machine does not give it out.
    pub(crate) async fn talos_log(&self) -> Result<TalosLog> {
        // The log of the service `machined` has the same lines, but among one for every call that is made.
        let messages = self.download(methods::DMESG, machine::DmesgRequest::default(), Effect::Reads).await;
        let kernel = messages
            .map(|messages| messages.iter().flat_map(|data| [&data.bytes[..], b"\n"]).flatten().copied().collect());
        let log = TalosLog::from_kernel(&unless_refused(kernel)?);
        if !log.is_empty() {
            return Ok(log);
        }
        // In a container the kernel's log is the host's.
        Ok(TalosLog::from_machined(&self.log("system", ContainerDriver::Containerd, "machined", -1).await?))
    }

    /// The line that a service ended on.
    pub(crate) async fn last_words_of_service(&self, id: &str) -> Result<Option<String>> {
        Ok(last_words(&self.log("system", ContainerDriver::Containerd, id, LAST_LINES).await?))
    }

    /// The line that a pod's last container ended on.
    pub(crate) async fn last_words_of_pod(&self, pod: &StaticPodStatus) -> Result<Option<String>> {
        let any = format!("{}:{}", pod.id, pod.state.component.name());
        let exited = pod.last_exit.as_ref().and_then(|exit| exit.container.rsplit('/').next()).unwrap_or_default();
        // Old releases cannot pick one of a pod's containers, and the kubelet may have removed this one.
        for id in [format!("{any}:{exited:.12}"), any] {
            if let Some(words) = last_words(&self.log("k8s.io", ContainerDriver::Cri, &id, LAST_LINES).await?) {
                return Ok(Some(words));
            }
        }
        Ok(None)
    }

    async fn log(&self, namespace: &str, driver: ContainerDriver, id: &str, tail_lines: i32) -> Result<String> {
        let (namespace, id) = (namespace.to_owned(), id.to_owned());
        let request = machine::LogsRequest { namespace, id, driver: driver.into(), follow: false, tail_lines };
        let pieces = self.download(methods::LOGS, request, Effect::Reads).await;
        unless_refused(pieces.map(joined))
    }
}

fn unless_refused(answer: Result<Vec<u8>>) -> Result<String> {
    match answer {
        Err(error @ Error::Refused { .. }) if !error.may_pass() => Ok(String::new()),
        answer => Ok(String::from_utf8_lossy(&answer?).into_owned()),
    }
}
