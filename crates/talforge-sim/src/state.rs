//! What a test or a user can see of the simulator from outside the protocol.

use talforge_api::{Fingerprint, MachineStatus};
use talforge_config::Version;

use crate::Fault;
use crate::config::NodeConfig;
use crate::node::Node;
use crate::release::Feature;
use crate::world::World;

/// One machine as it really is, also while it is off or cut off.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeState {
    /// False between the halves of a reboot too.
    pub powered: bool,
    /// What it would tell a client.
    pub status: MachineStatus,
    /// What it has booted.
    pub release: Version,
    /// That of the image that it has booted.
    pub schematic: Option<String>,
    /// A container's never changes.
    pub boot_id: String,
    /// Counts the first one too.
    pub boots: u32,
    /// The path of its system disk.
    pub installed_on: Option<String>,
    /// The release of the boot entry to fall back on, until an upgrade has booted.
    pub fallback: Option<Version>,
    /// The ids of the volumes on its disks.
    pub volumes: Vec<String>,
    /// The system volume that it cannot open, and so waits for.
    pub locked_volume: Option<String>,
    /// It has a config, in force or on its disk.
    pub configured: bool,
    /// Its own API server answers.
    pub serves_kubernetes: bool,
    /// Its disk holds a member's data, whether or not etcd runs.
    pub has_etcd_data: bool,
    /// A reboot would change something: a config is staged, tried or not yet in effect, or an upgrade is written.
    pub reboot_pending: bool,
    /// A sequence is under way: an install, reboot, upgrade or reset.
    pub busy: bool,
    /// Of the kubelet that runs, which follows the config with a delay.
    pub kubelet_image: Option<String>,
    /// Those that a client has had it pull, the latest last.
    pub pulled_images: Vec<String>,
    /// What its console shows, once it has made a certificate.
    pub fingerprint: Option<Fingerprint>,
    /// One that happens once is gone when it has struck.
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
            || node.has_keys_to_enrol()
            || differs(&boot.first_config, &|first, active| {
                !first.boot_differences(active, &boot.image.release).is_empty()
                    || (!node.has(Feature::LiveRegistryLogins) && first.registry_logins() != active.registry_logins())
            });
        Self {
            powered: boot.powered,
            status: boot.status.clone(),
            release: boot.image.release.clone(),
            schematic: boot.image.schematic.clone(),
            boot_id: node.boot_id().to_owned(),
            boots: node.boots,
            installed_on: disk.device.clone(),
            fallback: disk.fallback.as_ref().map(|image| image.release.clone()),
            volumes: disk.volumes.iter().map(|volume| volume.id.clone()).collect(),
            locked_volume: node.locked_volume().map(str::to_owned),
            serves_kubernetes: node.serves_kubernetes(),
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
    /// Learners and members that are down too, in the order in which they joined.
    pub members: Vec<String>,
    /// There is one exactly while there is a quorum.
    pub leader: Option<String>,
    /// How many clusters were founded or are about to be, by a bootstrap or a recovery. A second call to a machine
    /// that is still at it counts too.
    pub bootstraps: usize,
    /// How often a cluster went from having a quorum to having none.
    pub quorum_losses: usize,
}

impl EtcdState {
    pub(crate) fn of(world: &World) -> Self {
        let etcd = &world.etcd;
        let under_way = world.nodes.iter().filter(|node| node.boot.etcd.is_founding()).count();
        let cluster = etcd.clusters.last();
        Self {
            members: cluster.iter().flat_map(|cluster| &cluster.members).map(|member| member.machine.clone()).collect(),
            leader: cluster.and_then(|cluster| cluster.member(cluster.leader?)).map(|member| member.machine.clone()),
            bootstraps: etcd.clusters.len() + under_way + etcd.repeated_bootstraps,
            quorum_losses: etcd.quorum_losses,
        }
    }
}
