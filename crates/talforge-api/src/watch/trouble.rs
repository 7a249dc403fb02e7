//! The causes that can keep a machine from ever being well. A false alarm stops a good rollout, so each says how sure
//! it is.

use talforge_config::Code;
use talforge_config::blame::Suspect;

use super::sight::Sight;
use crate::client::{Exit, StaticPodStatus, restore_failed};
use crate::error::printable;
use crate::log::{PullFailure, TalosLog, is_final_pull_error};
use crate::proto::specs::InstallPhase;
use crate::{Client, Component, LogSource, Result, Service, Stage};

/// A slow machine restarts a component a few times before it is well.
const POD_RESTARTS: u32 = 3;
/// Talos restarts a service every five seconds.
pub(crate) const SERVICE_CRASHES: usize = 10;
/// A program that ran for longer than this got past its settings, and ended for lack of time or of a peer.
const LONGEST_FALSE_START_SECONDS: i64 = 60;

#[derive(Clone)]
pub(crate) struct Trouble {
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
    pub code: Code,
    pub suspects: Vec<Suspect>,
}

/// When a trouble is beyond hope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proof {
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
pub(crate) enum Source {
    None,
    Service(&'static str),
    Pod(Box<StaticPodStatus>),
}

impl Source {
    pub async fn last_lines(&self, client: &Client) -> Result<Vec<String>> {
        match self {
            Self::None => Ok(Vec::new()),
            Self::Service(id) => client.last_lines(LogSource::Service((*id).to_owned()), LogSource::LAST_LINES).await,
            Self::Pod(pod) => client.last_lines_of_pod(pod).await,
        }
    }
}

impl Trouble {
    /// One that is known by its verdict, and is beyond hope if it lasts.
    pub(super) fn new(
        code: Code,
        awaited: impl Into<String>,
        verdict: impl Into<String>,
        reason: impl Into<String>,
    ) -> Self {
        let verdict = verdict.into();
        let (awaited, reason) = (awaited.into(), reason.into());
        let (subject, proof, source) = (verdict.clone(), Proof::IfItLasts, Source::None);
        Self { subject, awaited, verdict, reason, proof, source, code, suspects: Vec::new() }
    }

    pub(super) fn suspecting(self, suspects: impl IntoIterator<Item = Suspect>) -> Self {
        Self { suspects: suspects.into_iter().collect(), ..self }
    }

    pub fn message(&self) -> String {
        format!("{}: {}", self.verdict, self.reason)
    }

    /// A registry that has answered was asked for the wrong image. One that has not may be the wrong one.
    fn of_pull(self, cause: &str) -> Self {
        let mut suspects = vec![Suspect::Registries, Suspect::Images];
        if cause.contains("not found") {
            suspects.reverse();
        }
        Self { code: Code::IMAGE_PULL, suspects, ..self }
    }

    fn proven(self, proof: Proof) -> Self {
        Self { proof, ..self }
    }
}

/// Causes come before their effects.
pub(crate) fn find(sight: &Sight, log: &TalosLog) -> Vec<Trouble> {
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
        troubles.push(
            Trouble::new(Code::BOOT_STOPPED, "booting", "its boot has stopped", reason).suspecting([Suspect::Files]),
        );
    }
    for (id, reason) in &sight.failed_volumes {
        troubles.push(volume(id, reason));
    }
    troubles.extend(clock(sight, log));
    if let Some(reason) = &sight.lacks_node_address {
        let trouble =
            Trouble::new(Code::NODE_ADDRESS, "waiting for kubelet", "it has no address for the kubelet", reason);
        troubles.push(trouble.suspecting([Suspect::NodeAddress, Suspect::Subnets]));
    }
    troubles.extend(sight.services.iter().filter_map(|service| extension(service, sight)));
    troubles.extend(sight.service("etcd").and_then(|service| etcd(service, sight, log)));
    troubles.extend(sight.service("kubelet").and_then(|service| kubelet(service, sight, log)));
    troubles.extend(sight.pods.iter().filter_map(|pod| component(pod, sight)));
    troubles
}

pub(super) fn volume(id: &str, reason: &str) -> Trouble {
    Trouble::new(Code::VOLUME_FAILED, format!("waiting for the volume {id}"), format!("the volume {id} failed"), reason)
}

/// The boot waits for every service, and this one for a document that only a new config can bring.
fn extension(service: &Service, sight: &Sight) -> Option<Trouble> {
    if service.state != "Waiting" || !service.message.contains("extension service config") {
        return None;
    }
    let (id, name) = (&service.id, service.id.trim_start_matches("ext-"));
    let (verdict, reason) = (format!("{id} cannot start"), format!("it waits for the ExtensionServiceConfig `{name}`"));
    let trouble = Trouble::new(Code::EXTENSION_UNCONFIGURED, format!("waiting for {id}"), verdict, reason);
    let proof = if sight.status.stage == Stage::Booting { Proof::IfItLasts } else { Proof::None };
    Some(trouble.suspecting([Suspect::Extensions]).proven(proof))
}

/// The settings that a service runs by.
pub(crate) fn suspect_of_service(id: &str) -> Option<Suspect> {
    match id {
        "etcd" => Some(Suspect::Etcd),
        "kubelet" => Some(Suspect::Component(talforge_config::Component::Kubelet)),
        "cri" => Some(Suspect::Files),
        _ => id.starts_with("ext-").then_some(Suspect::Extensions),
    }
}

fn install(sight: &Sight, log: &TalosLog) -> Option<Trouble> {
    let failed = |reason: String| {
        let trouble = Trouble::new(Code::INSTALL_FAILED, "installing", "the install failed", &reason);
        if reason.contains("failed to pull") { trouble.of_pull(&reason) } else { trouble }
    };
    let error = sight.install.as_ref().map(|install| printable(&install.error)).unwrap_or_default();
    let pull = log.failing_pull(None, Some("running Talos installer"));
    match sight.install_phase() {
        Some(InstallPhase::Installed | InstallPhase::WaitingForReboot) => None,
        Some(InstallPhase::Pending) if error.is_empty() => None,
        Some(InstallPhase::Pending) => Some(
            Trouble::new(Code::NO_DISK, "installing", "Talos cannot be installed", error)
                .suspecting([Suspect::InstallDisk]),
        ),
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
    let trouble = Trouble::new(Code::CLOCK_UNSYNCED, "waiting for its clock", "it reaches no time server", reason);
    Some(trouble.suspecting([Suspect::Clock]).proven(proof))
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
    let code = if reason.contains("initial etcd cluster") { Code::ETCD_NOT_JOINED } else { Code::SERVICE_FAILED };
    let trouble =
        Trouble { subject: id.to_owned(), ..Trouble::new(code, format!("waiting for {id}"), verdict, reason) };
    if reason.contains("failed to pull") { trouble.of_pull(reason) } else { trouble.suspecting(suspect_of_service(id)) }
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
    let trouble = Trouble::new(
        Code::SERVICE_FAILED,
        format!("waiting for {id}"),
        format!("{id} keeps crashing"),
        &service.message,
    );
    Some(Trouble { proof, source: Source::Service(id), ..trouble }.suspecting(suspect_of_service(id)))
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
        let trouble = Trouble::new(Code::IMAGE_PULL, awaited, format!("the image of {name} cannot be pulled"), message)
            .of_pull(message);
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
    let trouble = Trouble::new(Code::POD_CRASHING, awaited, format!("{name} keeps crashing"), reason);
    let trouble = trouble.suspecting([Suspect::Component(pod.state.component.into()), Suspect::Subnets]);
    Some(Trouble { proof, source: Source::Pod(pod.clone().into()), ..trouble })
}

/// Whether the program ended by itself, and soon. The kubelet ends one that misses its probes with a signal.
pub(crate) fn is_false_start(exit: &Exit) -> bool {
    const KILLED: [i64; 3] = [0, 128 + 9, 128 + 15];
    !KILLED.contains(&exit.code) && exit.seconds_run.is_none_or(|seconds| seconds <= LONGEST_FALSE_START_SECONDS)
}
