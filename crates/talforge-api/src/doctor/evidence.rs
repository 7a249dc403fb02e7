//! All that is read of a machine to judge it.

use crate::client::{Resource, reconcile};
use crate::log::TalosLog;
use crate::proto::{machine, specs};
use crate::watch::sight::Sight;
use crate::{Client, Error, EtcdMemberAlarm, LogSource, Readiness, Result};

pub(super) struct Evidence {
    pub sight: Sight,
    pub log: TalosLog,
    pub volumes: Vec<Resource<specs::VolumeStatus>>,
    pub mounts: Vec<machine::MountStat>,
    pub diagnostics: Vec<Resource<specs::Diagnostic>>,
    pub controller_log: Vec<String>,
    /// Read only while its Node is not Ready.
    pub kubelet_log: Vec<String>,
    /// What it last saw of its Node.
    pub node: Option<specs::NodeStatus>,
    /// Its config does not skip the kubelet's registration.
    pub registers: bool,
    /// `None` unless its etcd runs and tells.
    pub etcd_has_leader: Option<bool>,
    pub etcd_alarms: Vec<EtcdMemberAlarm>,
}

impl Evidence {
    pub async fn read(client: &Client) -> Result<Self> {
        let mut sight = Sight::read(client, client.machine_status().await?, Readiness::Ready).await?;
        if sight.has_control_plane() {
            reconcile(&mut sight.pods, &client.control_plane_containers().await?);
        }
        sight.read_causes(client).await?;
        // A kubelet that has lost its address goes on with the old one until it restarts.
        sight.lacks_node_address = or_default(client.lacks_node_address().await)?;
        let log = if sight.needs_log() { client.talos_log().await? } else { TalosLog::default() };
        let (services, volumes, mounts, diagnostics, controller_log, node, name) = futures::try_join!(
            client.services(),
            client.list(),
            async { or_default(client.mounts().await) },
            client.list(),
            client.controller_log(),
            client.node_status(),
            client.get::<specs::Nodename>("nodename"),
        )?;
        sight.services = services;
        let registers = !name.is_some_and(|name| name.spec.skip_node_registration);
        let mut kubelet_log = Vec::new();
        if registers && !node.as_ref().is_some_and(|node| node.node_ready) {
            kubelet_log = client.last_lines(LogSource::Service("kubelet".to_owned()), LogSource::LAST_LINES).await?;
        }
        let (mut etcd_has_leader, mut etcd_alarms) = (None, Vec::new());
        // Until the service runs, calls about etcd hang.
        if sight.service("etcd").is_some_and(|etcd| etcd.state == "Running") {
            etcd_has_leader = client.etcd_status().await.ok().map(|status| status.leader != 0);
        }
        if etcd_has_leader == Some(true) {
            etcd_alarms = or_default(client.etcd_alarms().await)?;
        }
        Ok(Self {
            sight,
            log,
            volumes,
            mounts,
            diagnostics,
            controller_log,
            kubelet_log,
            node,
            registers,
            etcd_has_leader,
            etcd_alarms,
        })
    }
}

/// An old release or a weak role refuses some questions, which must not keep the other answers from being judged.
fn or_default<T: Default>(answer: Result<T>) -> Result<T> {
    match answer {
        Err(Error::Refused { .. }) => Ok(T::default()),
        answer => answer,
    }
}
