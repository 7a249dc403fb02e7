//! What real nodes answer along a timeline.
//!
//! The end-to-end suite writes the files in `xtask/recordings`. The tests here hold the client and the simulator to
//! them.

mod leaks;
mod message;
mod probe;
mod questions;
#[cfg(test)]
mod tests;
mod timeline;

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use talforge_config::Secrets;
use tokio::sync::oneshot;

use self::probe::Probe;
use self::questions::Pace;
use self::timeline::{Mode, Timeline};
use crate::workspace;

/// Between two looks. A state that is shorter may be missed.
const PAUSE: Duration = Duration::from_secs(3);

/// Watches one node from a thread of its own, through maintenance mode, reboots and silence. It only reads.
pub struct Recorder {
    /// Dropping it ends the thread.
    running: oneshot::Sender<()>,
    thread: JoinHandle<Result<Timeline>>,
    secrets: Secrets,
}

impl Recorder {
    /// Returns after a first look, so that the recording opens with the state before whatever is done next. The node
    /// need not be up.
    pub fn start(address: &str, secrets: &Secrets) -> Result<Self> {
        let probe = Probe::new(&address.parse()?, secrets)?;
        let (running, stop) = oneshot::channel();
        let (looking, first_look) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = std::thread::spawn(move || runtime.block_on(watch(probe, looking, stop)));
        // The thread drops its end, after that look or with an error that `finish` reports.
        let _ = first_look.blocking_recv();
        Ok(Self { running, thread, secrets: secrets.clone() })
    }

    /// Takes a last look, and writes `xtask/recordings/RELEASE/TIMELINE.txt`.
    pub fn finish(self, release: &str, timeline: &str) -> Result<()> {
        write(&path(release, timeline), release, timeline, &self.stop()?)
    }

    /// Every recording passes through here, and so through the check for secrets.
    fn stop(self) -> Result<Timeline> {
        drop(self.running);
        let timeline = self.thread.join().map_err(|_| anyhow!("the recorder panicked"))??;
        ensure!(timeline.0.iter().any(|(_, moment)| moment.mode != Mode::Silent), "the node never answered");
        leaks::check(&timeline, &self.secrets)?;
        Ok(timeline)
    }
}

/// Answers that `doctor` does not ask for.
const NOT_EXAMINED: [&str; 17] = [
    "etcd-folder",
    "static-pods",
    "time",
    "config-status",
    "secrets-status",
    "kubelet-folder",
    "pod-logs-folder",
    "missing-file",
    "disks",
    "block-disks",
    "security",
    "extensions",
    "links",
    "system",
    "platform",
    "extra-manifests",
    "unknown-type",
];

/// Writes one look at a node as `xtask/outages/NAME.txt`. Its second is the Unix time, which the node's logs have too.
pub async fn record_examination(address: &str, secrets: &Secrets, release: &str, name: &str) -> Result<()> {
    let mut moment = Probe::new(&address.parse()?, secrets)?.look(Pace::Examination).await?;
    ensure!(moment.mode == Mode::Configured, "the node does not answer");
    moment.answers.retain(|question, _| !NOT_EXAMINED.contains(question));
    let timeline = Timeline(vec![(UNIX_EPOCH.elapsed()?.as_secs(), moment)]);
    leaks::check(&timeline, secrets)?;
    write(&examination_path(name), release, name, &timeline)
}

fn write(path: &Path, release: &str, name: &str, timeline: &Timeline) -> Result<()> {
    fs_err::create_dir_all(path.with_file_name(""))?;
    let title = format!("# Talos {release}, {name}. Written by `cargo xtask e2e --record`: do not edit.");
    Ok(fs_err::write(path, format!("{title}\n{timeline}"))?)
}

fn examination_path(name: &str) -> PathBuf {
    workspace::path(&format!("xtask/outages/{name}.txt"))
}

fn path(release: &str, timeline: &str) -> PathBuf {
    workspace::path(&format!("xtask/recordings/{release}/{timeline}.txt"))
}

async fn watch(mut probe: Probe, looking: oneshot::Sender<()>, mut stop: oneshot::Receiver<()>) -> Result<Timeline> {
    let (started, mut timeline) = (Instant::now(), Timeline::default());
    let mut look = async |pace| -> Result<()> {
        timeline.push(started.elapsed().as_secs(), probe.look(pace).await?);
        Ok(())
    };
    look(Pace::Seldom).await?;
    drop(looking);
    let mut round = 0;
    while tokio::time::timeout(PAUSE, &mut stop).await.is_err() {
        round += 1;
        let pace = match (round % 20, round % 5) {
            (0, _) => Pace::Seldom,
            (_, 0) => Pace::Often,
            _ => Pace::Always,
        };
        look(pace).await?;
    }
    look(Pace::Seldom).await?;
    Ok(timeline)
}
