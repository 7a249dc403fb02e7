//! The causes that can keep a machine from ever being well. A false alarm stops a good rollout, so each says how sure
//! it is.

use super::sight::Sight;
use crate::client::{Exit, StaticPodStatus, restore_failed};
use crate::error::printable;
use crate::log::{PullFailure, TalosLog, is_final_pull_error};
use crate::proto::specs::InstallPhase;
use crate::{Component, Service, Stage};

/// A slow machine restarts a component a few times before it is well.
const POD_RESTARTS: u32 = 3;
/// Talos restarts a service every five seconds.
const SERVICE_CRASHES: usize = 10;
/// A program that ran for longer than this got past its settings, and ended for lack of time or of a peer.
const LONGEST_FALSE_START_SECONDS: i64 = 60;

pub(super) struct Trouble {
    /// Stays the same for as long as the trouble does.
    pub subject: String,
    /// The few words before the reason while there is hope.
    pub awaited: String,
    /// The few words before the reason once there is none.
    pub verdict: String,
    /// Talos's own.
    pub reason: String,
    pub proof: Proof,
    pub source: Source,
}

/// When a trouble is beyond hope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Proof {
    Final,
    /// Once it has lasted for the grace.
    IfItLasts,
    /// Once it has lasted for the grace, if an earlier look gave a reason for that.
    AsBefore,
    /// Once it has lasted for the grace, and the component has crashed anew in that time.
    IfItRepeats,
    /// Not at this look, but the time counts.
    None,
}

/// Whose log says more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    None,
    Service(&'static str),
    Pod(Box<StaticPodStatus>),
}

impl Trouble {
    /// One that is known by its verdict, and is beyond hope if it lasts.
    fn new(awaited: impl Into<String>, verdict: impl Into<String>, reason: impl Into<String>) -> Self {
        let verdict = verdict.into();
        let (awaited, reason) = (awaited.into(), reason.into());
        Self { subject: verdict.clone(), awaited, verdict, reason, proof: Proof::IfItLasts, source: Source::None }
    }

    fn proven(self, proof: Proof) -> Self {
        Self { proof, ..self }
    }
}

/// Causes come before their effects.
pub(super) fn find(sight: &Sight, log: &TalosLog) -> Vec<Trouble> {
    if let Some(reason) = &sight.state_key_error {
        return vec![volume("STATE", reason)];
    }
    if sight.is_installing() {
        return Vec::from_iter(install(sight, log));
    }
    let mut troubles = Vec::new();
    if sight.status.stage == Stage::Booting
        && let Some(reason) = log.paused_boot()
    {
        troubles.push(Trouble::new("booting", "its boot has stopped", reason));
    }
    for (id, reason) in &sight.failed_volumes {
        troubles.push(volume(id, reason));
    }
    troubles.extend(clock(sight, log));
    troubles.extend(sight.service("etcd").and_then(|service| etcd(service, sight, log)));
    troubles.extend(sight.service("kubelet").and_then(|service| kubelet(service, sight, log)));
    troubles.extend(sight.pods.iter().filter_map(|pod| component(pod, sight)));
    troubles
}

fn volume(id: &str, reason: &str) -> Trouble {
    Trouble::new(format!("waiting for the volume {id}"), format!("the volume {id} failed"), reason)
}

fn install(sight: &Sight, log: &TalosLog) -> Option<Trouble> {
    let failed = |reason: String| Trouble::new("installing", "the install failed", reason);
    let error = sight.install.as_ref().map(|install| printable(&install.error)).unwrap_or_default();
    let pull = log.failing_pull(None, Some("running Talos installer"));
    match sight.install_phase() {
        Some(InstallPhase::Installed | InstallPhase::WaitingForReboot) => None,
        Some(InstallPhase::Pending) if error.is_empty() => None,
        Some(InstallPhase::Pending) => Some(Trouble::new("installing", "Talos cannot be installed", error)),
        Some(InstallPhase::Failed) => Some(failed(error)),
        Some(InstallPhase::Installing) => match (pull, log.failing_install()) {
            (Some(pull), _) if pull.is_final() => Some(failed(pull.cause)),
            (_, Some(reason)) => Some(failed(reason)),
            (pull, None) => pull.map(|pull| failed(pull.cause).proven(Proof::None)),
        },
        // This install soon gives up and reboots, and the reason goes with the log.
        None => pull.map(|pull| {
            let proof = if pull.is_final() { Proof::Final } else { Proof::None };
            failed(pull.cause).proven(proof)
        }),
    }
}

fn clock(sight: &Sight, log: &TalosLog) -> Option<Trouble> {
    let unmet = sight.lacks("time")?;
    let reason = log.time_error().map_or_else(|| unmet.to_owned(), |error| format!("{unmet}: {error}"));
    let proof = if sight.time_is_optional { Proof::None } else { Proof::IfItLasts };
    Some(Trouble::new("waiting for its clock", "it reaches no time server", reason).proven(proof))
}

fn etcd(service: &Service, sight: &Sight, log: &TalosLog) -> Option<Trouble> {
    let stopped = |verdict| cannot_start("etcd", verdict, &service.message);
    match service.state.as_str() {
        "Failed" if restore_failed(service) => Some(stopped("the restore of etcd failed").proven(Proof::Final)),
        // A bootstrap that is on its way starts either anew.
        "Failed" => Some(stopped("etcd has given up, and tries again only after a reboot")),
        "Finished" => Some(stopped("etcd was stopped, and starts again only after a reboot")),
        "Preparing" => {
            let pull = log.failing_pull(Some(sight.etcd_image.as_deref()?), Some("etcd is waiting to join"))?;
            Some(unpulled("etcd", &pull))
        }
        _ => crashing("etcd", service),
    }
}

fn kubelet(service: &Service, sight: &Sight, log: &TalosLog) -> Option<Trouble> {
    match service.state.as_str() {
        "Failed" => Some(cannot_start("kubelet", "kubelet cannot start", &service.message)),
        "Preparing" => Some(unpulled("kubelet", &log.failing_pull(Some(sight.kubelet_image.as_deref()?), None)?)),
        _ => crashing("kubelet", service),
    }
}

/// A failing pull and the failed service that it ends in are one trouble.
fn cannot_start(id: &str, verdict: &str, reason: &str) -> Trouble {
    Trouble { subject: id.to_owned(), ..Trouble::new(format!("waiting for {id}"), verdict, reason) }
}

fn unpulled(id: &str, pull: &PullFailure) -> Trouble {
    let proof = if pull.is_final() { Proof::IfItLasts } else { Proof::None };
    cannot_start(id, &format!("the image of {id} cannot be pulled"), &pull.cause).proven(proof)
}

fn crashing(id: &'static str, service: &Service) -> Option<Trouble> {
    if service.healthy || service.crashes < SERVICE_CRASHES {
        return None;
    }
    let proof = if service.has_just_crashed() { Proof::IfItLasts } else { Proof::None };
    let trouble = Trouble::new(format!("waiting for {id}"), format!("{id} keeps crashing"), &service.message);
    Some(Trouble { proof, source: Source::Service(id), ..trouble })
}

fn component(pod: &StaticPodStatus, sight: &Sight) -> Option<Trouble> {
    if pod.state.ready {
        return None;
    }
    let name = pod.state.component.name();
    let awaited = format!("waiting for {name}");
    if let Some((reason, message)) = &pod.waiting
        && ["ErrImagePull", "ImagePullBackOff", "InvalidImageName"].contains(&reason.as_str())
    {
        let is_final = reason == "InvalidImageName" || is_final_pull_error(message);
        let trouble = Trouble::new(awaited, format!("the image of {name} cannot be pulled"), message);
        let proof = if is_final { Proof::IfItLasts } else { Proof::AsBefore };
        return Some(Trouble { subject: pod.image.clone(), proof, ..trouble });
    }

    // Each component crashes for as long as the one that it talks to is down.
    let is_served = match pod.state.component {
        Component::ApiServer => sight.service("etcd").is_none_or(|etcd| etcd.healthy),
        _ => sight.is_ready(Component::ApiServer),
    };
    let exit = pod.last_exit.as_ref()?;
    if !is_served || !pod.is_stale && !is_false_start(exit) {
        return None;
    }
    let restarts = pod.state.restarts;
    let (reason, is_early) = if pod.is_stale {
        ("its container has exited".to_owned(), false)
    } else {
        (
            format!(
                "it exited with status {}, and has been restarted {}",
                exit.code,
                talforge_config::count(restarts as usize, "time")
            ),
            restarts < POD_RESTARTS,
        )
    };
    let proof = if pod.running || is_early { Proof::None } else { Proof::IfItRepeats };
    let trouble = Trouble::new(awaited, format!("{name} keeps crashing"), reason);
    Some(Trouble { proof, source: Source::Pod(pod.clone().into()), ..trouble })
}

/// Whether the program ended by itself, and soon. The kubelet ends one that misses its probes with a signal.
fn is_false_start(exit: &Exit) -> bool {
    const KILLED: [i64; 3] = [0, 128 + 9, 128 + 15];
    !KILLED.contains(&exit.code) && exit.seconds_run.is_none_or(|seconds| seconds <= LONGEST_FALSE_START_SECONDS)
}
