//! Calls about a control plane's etcd member.

use bytes::Bytes;

use super::{Client, Effect, LONG_TIMEOUT};
use crate::proto::common::Data;
use crate::proto::{etcd, machine, methods};
use crate::{AlarmType, Error, EtcdMember, EtcdMemberAlarm, EtcdMemberStatus, Result};

const CHUNK: usize = 1 << 20;

/// Whether a control plane has founded or joined a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EtcdData {
    /// It waits to be bootstrapped or to join.
    Empty,
    Present,
    /// It cannot tell yet, for this reason.
    Unknown(String),
}

impl Client {
    /// Talos has no call for this. The data folder is empty until `/var` is mounted, so an empty one counts only
    /// while the etcd service is preparing.
    pub async fn etcd_data(&self) -> Result<EtcdData> {
        let services = self.services().await?;
        let state = services.iter().find(|service| service.id == "etcd").map(|service| service.state.as_str());
        if state == Some("Running") {
            return Ok(EtcdData::Present);
        }
        let request = machine::ListRequest { root: "/var/lib/etcd".to_owned() };
        let entries = match self.download(methods::LIST, request, Effect::Reads).await {
            Err(Error::Refused { message, .. }) if state == Some("Preparing") => return Ok(EtcdData::Unknown(message)),
            Err(Error::Refused { .. }) => Vec::new(),
            entries => entries?,
        };
        let readable = || entries.iter().filter(|entry| entry.error.is_empty());
        Ok(match state {
            _ if readable().any(|entry| entry.relative_name != ".") => EtcdData::Present,
            Some("Preparing") if entries.len() == 1 && readable().count() == 1 => EtcdData::Empty,
            Some(state) => EtcdData::Unknown(format!("the etcd service is {}", state.to_lowercase())),
            None => EtcdData::Unknown("the etcd service has not started".to_owned()),
        })
    }

    /// Tells the machine to found a cluster. Talos only checks this one machine: if another control plane has etcd
    /// data, the result is two clusters. `FailedPrecondition` means not yet, `AlreadyExists` that it has data.
    pub async fn bootstrap(&self) -> Result<()> {
        self.ask(methods::BOOTSTRAP, machine::BootstrapRequest::default(), Effect::Changes).await.map(drop)
    }

    /// Uploads a snapshot and founds a cluster from it. A bad snapshot shows only later, in the etcd service's events.
    pub async fn etcd_recover(&self, snapshot: impl Into<Bytes>, skip_hash_check: bool) -> Result<()> {
        let snapshot = snapshot.into();
        let chunks = snapshot.chunks(CHUNK).map(|chunk| Data { bytes: snapshot.slice_ref(chunk) }).collect();
        self.upload(methods::ETCD_RECOVER, chunks).await?;
        let request = machine::BootstrapRequest { recover_etcd: true, recover_skip_hash_check: skip_hash_check };
        self.ask(methods::BOOTSTRAP, request, Effect::Changes).await.map(drop)
    }

    /// The database, followed by its SHA-256.
    pub async fn etcd_snapshot(&self) -> Result<Vec<u8>> {
        self.download_bytes(methods::ETCD_SNAPSHOT, etcd::EtcdSnapshotRequest {}, Effect::Takes(LONG_TIMEOUT)).await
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

    pub async fn etcd_remove_member(&self, member_id: u64) -> Result<()> {
        let request = etcd::EtcdRemoveMemberRequest { member_id };
        self.ask(methods::ETCD_REMOVE_MEMBER, request, Effect::Changes).await.map(drop)
    }
}
