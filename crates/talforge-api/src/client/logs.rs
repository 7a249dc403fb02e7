//! Fetching logs.

use std::io::{self, Write};
use std::time::Duration;

use super::call::joined;
use super::{Client, Effect, StaticPodStatus};
use crate::error::printable;
use crate::log::{TalosLog, without_colours, without_cri_prefix};
use crate::proto::common::ContainerDriver;
use crate::proto::{machine, methods};
use crate::{Error, Result};

/// Whose log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogSource {
    /// It also has the most important of Talos's own lines.
    Kernel,
    /// One of Talos's, by its id.
    Service(String),
    /// As [`Client::containers`] names it.
    Container(String),
}

impl LogSource {
    /// Enough to get past a service's farewell to the error that it ended on. etcd prints its usage there.
    pub(crate) const LAST_LINES: i32 = 60;
    const LAST_LINES_OF_POD: i32 = 20;

    /// `None` for the kernel, which has a call of its own. A negative `tail_lines` asks for all.
    fn request(&self, tail_lines: i32, follow: bool) -> Option<machine::LogsRequest> {
        let (namespace, driver, id) = match self {
            Self::Kernel => return None,
            Self::Service(id) => ("system", ContainerDriver::Containerd, id),
            Self::Container(id) => ("k8s.io", ContainerDriver::Cri, id),
        };
        let (namespace, id) = (namespace.to_owned(), id.clone());
        Some(machine::LogsRequest { namespace, id, driver: driver.into(), follow, tail_lines })
    }
}

impl Client {
    /// Writes a log as it is, or its last `tail` lines. With `follow` it goes on until the machine or `out` ends it.
    pub async fn copy_log(
        &self,
        source: &LogSource,
        tail: Option<u32>,
        follow: bool,
        out: &mut (dyn Write + Send),
    ) -> Result<()> {
        let effect = if follow { Effect::Takes(Duration::MAX) } else { Effect::Reads };
        let tail_lines = tail.map_or(-1, |lines| lines.try_into().unwrap_or(i32::MAX));
        if let Some(request) = source.request(tail_lines, follow) {
            return self.download_to(methods::LOGS, request, effect, out).await;
        }
        // The kernel's call gives all lines, or only those that are yet to come.
        if let Some(tail) = tail {
            let log = self.kernel_log().await?;
            let lines: Vec<&[u8]> = log.split_inclusive(|byte| *byte == b'\n').collect();
            let last = lines[lines.len().saturating_sub(tail as usize)..].concat();
            out.write_all(&last).map_err(|error: io::Error| Error::local("write the log", &error))?;
            if !follow {
                return Ok(());
            }
        }
        self.download_to(methods::DMESG, machine::DmesgRequest { follow, tail: tail.is_some() }, effect, out).await
    }

    /// Each message ends in one line break.
    async fn kernel_log(&self) -> Result<Vec<u8>> {
        let messages = self.download(methods::DMESG, machine::DmesgRequest::default(), Effect::Reads).await?;
        Ok(messages.iter().flat_map(|data| [data.bytes.trim_ascii_end(), b"\n"]).flatten().copied().collect())
    }

    /// What Talos itself has logged in this boot. Empty if the machine does not give it out.
    pub(crate) async fn talos_log(&self) -> Result<TalosLog> {
        // The log of the service `machined` has the same lines, but among one for every call that is made.
        let log = TalosLog::from_kernel(&unless_refused(self.kernel_log().await)?);
        if !log.is_empty() {
            return Ok(log);
        }
        // In a container the kernel's log is the host's.
        Ok(TalosLog::from_machined(&self.log(LogSource::Service("machined".to_owned()), -1).await?))
    }

    /// The end of a service's or container's log, fit to print. Empty if the machine does not give it out.
    pub(crate) async fn last_lines(&self, source: LogSource, count: i32) -> Result<Vec<String>> {
        let log = self.log(source, count).await?;
        let lines = log.lines().map(|line| printable(&without_colours(without_cri_prefix(line))));
        Ok(lines.filter(|line| !line.is_empty()).collect())
    }

    /// The lines that a pod's last container ended on.
    pub(crate) async fn last_lines_of_pod(&self, pod: &StaticPodStatus) -> Result<Vec<String>> {
        let any = format!("{}:{}", pod.id, pod.state.component.name());
        let exited = pod.last_exit.as_ref().and_then(|exit| exit.container.rsplit('/').next()).unwrap_or_default();
        // Old releases cannot pick one of a pod's containers, and the kubelet may have removed this one.
        for id in [format!("{any}:{exited:.12}"), any] {
            let lines = self.last_lines(LogSource::Container(id), LogSource::LAST_LINES_OF_POD).await?;
            if !lines.is_empty() {
                return Ok(lines);
            }
        }
        Ok(Vec::new())
    }

    async fn log(&self, source: LogSource, tail_lines: i32) -> Result<String> {
        let Some(request) = source.request(tail_lines, false) else { return unless_refused(self.kernel_log().await) };
        unless_refused(self.download(methods::LOGS, request, Effect::Reads).await.map(joined))
    }
}

fn unless_refused(answer: Result<Vec<u8>>) -> Result<String> {
    match answer {
        Err(error @ Error::Refused { .. }) if !error.may_pass() => Ok(String::new()),
        answer => Ok(String::from_utf8_lossy(&answer?).into_owned()),
    }
}
