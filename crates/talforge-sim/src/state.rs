//! What a test or a user can see of the simulator from outside the protocol.

use talforge_api::{Fingerprint, MachineStatus};
use talforge_config::Version;

use crate::Fault;
use crate::config::NodeConfig;
use crate::etcd::Etcd;
use crate::node::Node;

#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    pub powered: bool,
    pub status: MachineStatus,
    /// What it has booted.
    pub release: Version,
    pub schematic: Option<String>,
    pub boot_id: String,
    /// Counts the first one too.
    pub boots: u32,
    pub installed_on: Option<String>,
    pub configured: bool,
    pub has_etcd_data: bool,
    /// A reboot would change something: a config is staged, tried or not yet in effect, or an upgrade is written.
    pub reboot_pending: bool,
    /// A sequence is under way: an install, reboot, upgrade or reset.
    pub busy: bool,
    pub kubelet_image: Option<String>,
    pub pulled_images: Vec<String>,
    /// What its console shows, once it has made a certificate.
    pub fingerprint: Option<Fingerprint>,
    pub faults: Vec<Fault>,
}

impl NodeState {
    pub(crate) fn of(node: &Node) -> Self {
        let (boot, disk) = (&node.boot, &node.disk);
        let differs = |config: &Option<std::sync::Arc<NodeConfig>>, test: &dyn Fn(&NodeConfig, &NodeConfig) -> bool| {
            config.as_ref().zip(boot.config.as_ref()).is_some_and(|(config, active)| test(config, active))
        };
        let reboot_pending = disk.system.as_ref().is_some_and(|system| *system != boot.image)
            || differs(&disk.config, &|saved, active| !saved.same_as(active))
            || differs(&boot.first_config, &|first, active| {
                !first.boot_differences(active, &boot.image.release).is_empty()
            });
        Self {
            powered: boot.powered,
            status: node.status(),
            release: boot.image.release.clone(),
            schematic: boot.image.schematic.clone(),
            boot_id: boot.id.clone(),
            boots: node.boots,
            installed_on: disk.device.clone(),
            configured: boot.config.is_some() || disk.config.is_some(),
            has_etcd_data: disk.etcd.is_some(),
            reboot_pending,
            busy: node.timeline.sequence.is_some(),
            kubelet_image: boot.kubelet.running.clone().map(|(image, _)| image),
            pulled_images: disk.pulled.clone(),
            fingerprint: node.tls.as_ref().and_then(|server| server.fingerprint),
            faults: node.faults.clone(),
        }
    }
}

/// The etcd cluster that was founded last. Members go by the names of their machines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EtcdState {
    pub members: Vec<String>,
    /// There is one exactly while there is a quorum.
    pub leader: Option<String>,
    /// How many clusters were founded, by a bootstrap or a recovery.
    pub bootstraps: usize,
    /// How often a cluster went from having a quorum to having none.
    pub quorum_losses: usize,
}

impl EtcdState {
    pub(crate) fn of(etcd: &Etcd) -> Self {
        let cluster = etcd.clusters.last();
        Self {
            members: cluster.iter().flat_map(|cluster| &cluster.members).map(|member| member.machine.clone()).collect(),
            leader: cluster.and_then(|cluster| cluster.member(cluster.leader?)).map(|member| member.machine.clone()),
            bootstraps: etcd.clusters.len(),
            quorum_losses: etcd.quorum_losses,
        }
    }
}
