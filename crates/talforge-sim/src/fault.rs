//! What can be made to go wrong with a machine.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A fault lasts until the machine is healed, unless it speaks of the next something: then it happens once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is off, and boots when healed.
    PowerOff,
    /// It runs on, cut off from clients, etcd and Kubernetes.
    DropOff,
    /// Its Talos API takes connections and never answers.
    Silent,
    /// Once configured, it is reached only through a control plane.
    Firewalled,
    /// Once it goes down, it does not come back.
    Hang,
    /// Once it boots, its API answers but its services never start.
    Stall,
    /// Its next upgrade boots the old image, without a word.
    RollBack,
    /// Its next install or upgrade fails in the installer.
    FailInstall,
    /// It cannot pull images.
    FailPull,
    /// Its next config in try mode cuts it off until that is undone.
    LoseNetwork,
    /// It acts on the next call that changes it, but the answer is lost.
    LoseReply,
    /// It shows the certificate of another cluster.
    WrongCertificate,
    /// Its etcd member raises NOSPACE.
    Alarm,
    /// It runs a pod whose disruption budget allows no eviction.
    BlockDrain,
    /// The first installer that it asks for does not exist.
    MissingInstaller,
    /// It reaches no registry for which its config has no mirror.
    BlockRegistry,
    /// Its time servers do not answer, until its config names another.
    BlockTime,
    /// The images of etcd and the kubelet do not arrive.
    SlowPull,
    /// Its next wait to join etcd ends as it does after 30 minutes.
    JoinTimeout,
    /// Its next restore of a snapshot fails, after the call was answered.
    FailRestore,
    /// It joins etcd and is not promoted.
    StayLearner,
    /// Its next call that changes etcd meets an election, and fails.
    LeaderChange,
    /// Its kubelet takes no new static pods.
    SlowPods,
    /// Each API server that it starts runs briefly and crashes.
    CrashApiServer,
    /// Manifests by URL do not arrive.
    SlowManifests,
    /// Replaces the simulator's round trip time for this machine.
    Latency(Duration),
}

impl Fault {
    /// Each fault that takes no value, with its name and its effect.
    pub const NAMED: &[(Self, &str, &str)] = &[
        (Self::PowerOff, "power-off", "it is off, and boots when healed"),
        (Self::DropOff, "drop-off", "it runs on, cut off from clients, etcd and Kubernetes"),
        (Self::Silent, "silent", "its Talos API takes connections and never answers"),
        (Self::Firewalled, "firewalled", "once configured, it is reached only through a control plane"),
        (Self::Hang, "hang", "once it goes down, it does not come back"),
        (Self::Stall, "stall", "once it boots, its API answers but its services never start"),
        (Self::RollBack, "roll-back", "its next upgrade boots the old image, without a word"),
        (Self::FailInstall, "fail-install", "its next install or upgrade fails in the installer"),
        (Self::FailPull, "fail-pull", "it cannot pull images"),
        (Self::LoseNetwork, "lose-network", "its next config in try mode cuts it off until that is undone"),
        (Self::LoseReply, "lose-reply", "it acts on the next call that changes it, but the answer is lost"),
        (Self::WrongCertificate, "wrong-certificate", "it shows the certificate of another cluster"),
        (Self::Alarm, "alarm", "its etcd member raises NOSPACE"),
        (Self::BlockDrain, "block-drain", "it runs a pod whose disruption budget allows no eviction"),
        (Self::MissingInstaller, "missing-installer", "the first installer that it asks for does not exist"),
        (Self::BlockRegistry, "block-registry", "it reaches no registry for which its config has no mirror"),
        (Self::BlockTime, "block-time", "its time servers do not answer, until its config names another"),
        (Self::SlowPull, "slow-pull", "the images of etcd and the kubelet do not arrive"),
        (Self::JoinTimeout, "join-timeout", "its next wait to join etcd ends as it does after 30 minutes"),
        (Self::FailRestore, "fail-restore", "its next restore of a snapshot fails, after the call was answered"),
        (Self::StayLearner, "stay-learner", "it joins etcd and is not promoted"),
        (Self::LeaderChange, "leader-change", "its next call that changes etcd meets an election, and fails"),
        (Self::SlowPods, "slow-pods", "its kubelet takes no new static pods"),
        (Self::CrashApiServer, "crash-api-server", "each API server that it starts runs briefly and crashes"),
        (Self::SlowManifests, "slow-manifests", "manifests by URL do not arrive"),
    ];
}

impl FromStr for Fault {
    type Err = String;

    /// A name, or `latency:MILLISECONDS`.
    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(milliseconds) = text.strip_prefix("latency:") {
            let milliseconds = milliseconds.parse::<u16>().map_err(|_| "write latency:MILLISECONDS, up to 65535")?;
            return Ok(Self::Latency(Duration::from_millis(milliseconds.into())));
        }
        Self::NAMED.iter().find(|(_, name, _)| *name == text).map(|(fault, ..)| *fault).ok_or_else(|| {
            let names: Vec<_> = Self::NAMED.iter().map(|(_, name, _)| *name).collect();
            format!("there is no fault `{text}`: use {} or latency:MILLISECONDS", names.join(", "))
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Latency(latency) => write!(f, "latency:{}", latency.as_millis()),
            named => f.write_str(Self::NAMED.iter().find(|(fault, ..)| fault == named).map_or("", |row| row.1)),
        }
    }
}
