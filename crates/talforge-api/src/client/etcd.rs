//! Calls about a control plane's etcd member.

use std::io::{Read, Write};

use super::{Client, Effect, LONG_TIMEOUT};
use crate::error::mentions;
use crate::proto::{etcd, machine, methods};
use crate::{AlarmType, Code, Error, EtcdMember, EtcdMemberAlarm, EtcdMemberStatus, Result, Service, Stage};

/// Whether a control plane has founded or joined a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EtcdData {
    /// It waits to be bootstrapped or to join, or has given up joining.
    Empty,
    /// It has data, or has accepted a bootstrap and is about to have some.
    Present,
    /// It cannot tell yet, for this reason.
    Unknown(String),
}

impl Client {
    /// Talos has no call for this, so it is put together from the service, the data folder, the stage and the log.
    pub async fn etcd_data(&self) -> Result<EtcdData> {
        let service = self.service("etcd").await?;
        if service.as_ref().is_some_and(|service| service.state == "Running") {
            return Ok(EtcdData::Present);
        }
        let files = match self.folder("/var/lib/etcd").await {
            Err(Error::Refused { message, .. }) => return Ok(EtcdData::Unknown(message)),
            files => files?,
        };
        // Asked after the folder, which a machine that goes down unmounts.
        let stage = self.machine_status().await?.stage;
        let data = judge(service.as_ref(), files.as_deref(), stage);
        // A bootstrap leaves no other trace until etcd's image is pulled and the boot is over.
        let is_starting = service.as_ref().is_some_and(is_starting);
        if data != EtcdData::Present && is_starting && self.talos_log().await?.bootstrap_was_accepted() {
            return Ok(EtcdData::Present);
        }
        Ok(data)
    }

    /// Whether etcd has stopped trying to start or to join, as it does after half an hour. A reboot makes it try again.
    pub async fn etcd_gave_up(&self) -> Result<bool> {
        let Some(service) = self.service("etcd").await? else { return Ok(false) };
        let stopped = matches!(service.state.as_str(), "Failed" | "Finished") && !restore_failed(&service);
        Ok(stopped && matches!(self.machine_status().await?.stage, Stage::Booting | Stage::Running))
    }

    /// Whether etcd is on its way up, and has neither crashed nor had its first health check.
    pub async fn etcd_is_starting(&self) -> Result<bool> {
        Ok(self.service("etcd").await?.is_some_and(|etcd| {
            let is_unchecked = etcd.state == "Running" && !etcd.message.starts_with("Health check");
            etcd.crashes == 0 && (is_starting(&etcd) || is_unchecked || etcd.message == "Bootstrap requested")
        }))
    }

    /// The revision of the snapshot that this machine has restored in this boot, if its log still tells of one.
    pub async fn etcd_restored_revision(&self) -> Result<Option<u64>> {
        Ok(self.talos_log().await?.restored_revision())
    }

    /// Evidence, in words, that this machine was part of a running cluster. It is all kept in EPHEMERAL or its parts:
    /// a machine that has lost those cannot be told from one that was just installed.
    pub async fn earlier_life(&self) -> Result<Option<String>> {
        let (certificates, pod_logs, etcd) = futures::try_join!(
            self.folder("/var/lib/kubelet/pki"),
            self.folder("/var/log/pods"),
            self.service("etcd")
        )?;
        Ok(evidence(&certificates.unwrap_or_default(), &pod_logs.unwrap_or_default(), etcd.as_ref()).map(str::to_owned))
    }

    /// Tells the machine to found a cluster. Talos only checks this one machine: if another control plane has etcd
    /// data, the result is two clusters. `FailedPrecondition` means not yet, `AlreadyExists` that it has data.
    pub async fn bootstrap(&self) -> Result<()> {
        self.send_bootstrap(machine::BootstrapRequest::default()).await
    }

    async fn send_bootstrap(&self, request: machine::BootstrapRequest) -> Result<()> {
        match self.ask(methods::BOOTSTRAP, request, Effect::Changes).await {
            // Talos looks twice, and the second time it forgets the code.
            Err(Error::Refused { address, method, message, .. }) if message.contains("directory is not empty") => {
                Err(Error::Refused { address, method, code: Code::AlreadyExists, message })
            }
            answer => answer.map(drop),
        }
    }

    /// Uploads a snapshot and founds a cluster from it. A bad snapshot shows only later, in the etcd service's events.
    pub async fn etcd_recover(&self, snapshot: impl Read + Send + 'static, skip_hash_check: bool) -> Result<()> {
        self.upload(methods::ETCD_RECOVER, Box::new(snapshot)).await?;
        let request = machine::BootstrapRequest { recover_etcd: true, recover_skip_hash_check: skip_hash_check };
        self.send_bootstrap(request).await
    }

    /// Writes the database to `out`, followed by its SHA-256, and gives `out` back.
    pub async fn etcd_snapshot<W: Write + Send>(&self, mut out: W) -> Result<W> {
        self.download_to(methods::ETCD_SNAPSHOT, etcd::EtcdSnapshotRequest {}, Effect::Takes(LONG_TIMEOUT), &mut out)
            .await?;
        Ok(out)
    }

    /// Needs a leader. A member without a hostname was added, but has never started.
    pub async fn etcd_members(&self) -> Result<Vec<EtcdMember>> {
        let request = etcd::EtcdMemberListRequest { query_local: true };
        Ok(self.ask(methods::ETCD_MEMBER_LIST, request, Effect::Reads).await?.members)
    }

    /// This member's own view, which it gives without a quorum too.
    pub async fn etcd_status(&self) -> Result<EtcdMemberStatus> {
        let reply = self.ask(methods::ETCD_STATUS, (), Effect::Reads).await?;
        reply.member_status.ok_or_else(|| self.malformed("etcd's status is missing"))
    }

    /// Of every member. Needs a leader.
    pub async fn etcd_alarms(&self) -> Result<Vec<EtcdMemberAlarm>> {
        let mut alarms = self.ask(methods::ETCD_ALARM_LIST, (), Effect::Reads).await?.member_alarms;
        alarms.retain(|alarm| alarm.alarm != i32::from(AlarmType::None));
        Ok(alarms)
    }

    /// Gives the name of the new leader, or nothing if this member did not lead.
    pub async fn etcd_forfeit_leadership(&self) -> Result<Option<String>> {
        let request = etcd::EtcdForfeitLeadershipRequest {};
        let reply = self.ask(methods::ETCD_FORFEIT_LEADERSHIP, request, Effect::Changes).await?;
        Ok(Some(reply.member).filter(|name| !name.is_empty()))
    }

    /// Removes this member, stops it and deletes its data.
    pub async fn etcd_leave(&self) -> Result<()> {
        self.ask(methods::ETCD_LEAVE, etcd::EtcdLeaveClusterRequest {}, Effect::Takes(LONG_TIMEOUT)).await.map(drop)
    }

    /// Removes another member, which may be dead. Its machine keeps its data.
    pub async fn etcd_remove_member(&self, member_id: u64) -> Result<()> {
        let request = etcd::EtcdRemoveMemberRequest { member_id };
        self.ask(methods::ETCD_REMOVE_MEMBER, request, Effect::Changes).await.map(drop)
    }
}

fn is_starting(etcd: &Service) -> bool {
    matches!(etcd.state.as_str(), "Initialized" | "Starting" | "Waiting" | "Preparing")
}

pub(crate) fn restore_failed(etcd: &Service) -> bool {
    etcd.state == "Failed" && mentions(&etcd.message, &["verifying snapshot", "recovering from the snapshot"])
}

/// What a service that is not running, the names in its data folder and the machine's stage say.
fn judge(service: Option<&Service>, files: Option<&[String]>, stage: Stage) -> EtcdData {
    if files.is_some_and(|files| !files.is_empty()) {
        return EtcdData::Present;
    }
    let Some(service) = service else { return EtcdData::Unknown("the etcd service has not started".to_owned()) };
    if !matches!(stage, Stage::Booting | Stage::Running) {
        return EtcdData::Unknown(format!("it is {stage}"));
    }
    // The boot waits for etcd, unless a bootstrap has cut that wait short.
    if stage == Stage::Running && is_starting(service) {
        return EtcdData::Present;
    }
    // The folder is also empty until `/var` is mounted, which the service waits for.
    match service.state.as_str() {
        "Finished" if service.message == "Bootstrap requested" => EtcdData::Present,
        "Preparing" | "Failed" | "Finished" if files.is_some() => EtcdData::Empty,
        state => EtcdData::Unknown(format!("the etcd service is {}", state.to_lowercase())),
    }
}

/// Only a running cluster signs a kubelet's certificate, and Talos starts an API server only once etcd is healthy.
fn evidence(certificates: &[String], pod_logs: &[String], etcd: Option<&Service>) -> Option<&'static str> {
    if certificates.iter().any(|name| name == "kubelet-client-current.pem") {
        Some("its kubelet has a certificate from a running cluster")
    } else if pod_logs.iter().any(|name| name.starts_with("kube-system_kube-apiserver-")) {
        Some("it has the logs of an API server that ran on it")
    } else if etcd.is_some_and(restore_failed) {
        Some("the restore of a snapshot failed on it")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GAVE_UP: &str = "Failed to run pre stage: failed to build initial etcd cluster: timeout";

    fn etcd(state: &str, message: &str) -> Service {
        Service { state: state.to_owned(), message: message.to_owned(), ..Service::default() }
    }

    #[test]
    fn an_empty_folder_means_no_data_only_while_it_is_mounted_and_no_bootstrap_is_under_way() {
        use EtcdData::*;
        let unknown = |reason: &str| Unknown(reason.to_owned());
        let member = ["member".to_owned()];
        let (empty, filled) = (Some(&[][..]), Some(&member[..]));
        for (state, message, files, stage, expected) in [
            ("Preparing", "Running pre state", empty, Stage::Booting, Empty),
            ("Preparing", "Running pre state", None, Stage::Booting, unknown("the etcd service is preparing")),
            ("Preparing", "Running pre state", empty, Stage::Running, Present),
            ("Waiting", "Waiting for time sync", empty, Stage::Booting, unknown("the etcd service is waiting")),
            ("Waiting", "Waiting for time sync", filled, Stage::Booting, Present),
            ("Waiting", "Waiting for etcd spec", empty, Stage::Running, Present),
            ("Failed", GAVE_UP, empty, Stage::Booting, Empty),
            ("Failed", "Failed to run pre stage: failed to pull image", empty, Stage::Running, Empty),
            ("Finished", "Bootstrap requested", empty, Stage::Booting, Present),
            ("Finished", "Service finished successfully", empty, Stage::Running, Empty),
            ("Finished", "Service finished successfully", empty, Stage::Rebooting, unknown("it is rebooting")),
        ] {
            assert_eq!(judge(Some(&etcd(state, message)), files, stage), expected, "{state}, {stage}");
        }
        assert_eq!(judge(None, empty, Stage::Booting), unknown("the etcd service has not started"));
    }

    #[test]
    fn what_a_kubelet_makes_on_its_own_is_no_evidence_of_a_cluster() {
        let names = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>();
        let own = names(&["kubelet.crt", "kubelet.key", "kubelet-client.key.tmp"]);
        assert_eq!(evidence(&own, &names(&["kube-system_kube-vip-cp-1_1f"]), Some(&etcd("Failed", GAVE_UP))), None);
        assert!(evidence(&names(&["kubelet-client-current.pem"]), &[], None).is_some());
        assert!(evidence(&own, &names(&["kube-system_kube-apiserver-cp-1_1f"]), None).is_some());
        assert!(evidence(&[], &[], Some(&etcd("Failed", "pre stage: error verifying snapshot: EOF"))).is_some());
    }
}
