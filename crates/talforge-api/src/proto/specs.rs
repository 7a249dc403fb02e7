//! The specs of the resources that talforge reads, and where each one lives.

use prost_types::Struct;

use super::common::{NetIp, NetIpPrefix};

/// The body of one type of resource.
pub trait Spec: prost::Message + Default {
    const NAMESPACE: &'static str;
    const TYPE: &'static str;
}

macro_rules! resources {
    ($($spec:ident: $namespace:literal, $type:literal;)*) => {
        $(impl Spec for $spec {
            const NAMESPACE: &'static str = $namespace;
            const TYPE: &'static str = $type;
        })*

        #[cfg(test)]
        pub(super) const TYPES: &[&str] = &[$($type),*];
    };
}

resources! {
    ApiServerConfig: "controlplane", "APIServerConfigs.kubernetes.talos.dev";
    BootId: "runtime", "BootIDs.runtime.talos.dev";
    ClusterInfo: "cluster", "Infos.cluster.talos.dev";
    ClusterMember: "cluster", "Members.cluster.talos.dev";
    ControllerManagerConfig: "controlplane", "ControllerManagerConfigs.kubernetes.talos.dev";
    Diagnostic: "runtime", "Diagnostics.runtime.talos.dev";
    Disk: "runtime", "Disks.block.talos.dev";
    EtcdSpec: "etcd", "EtcdSpecs.etcd.talos.dev";
    ExtensionStatus: "runtime", "ExtensionStatuses.runtime.talos.dev";
    ExtraManifestsConfig: "controlplane", "ExtraManifestsConfigs.kubernetes.talos.dev";
    HostnameStatus: "network", "HostnameStatuses.net.talos.dev";
    KubePrismConfig: "k8s", "KubePrismConfigs.kubernetes.talos.dev";
    KubeletSpec: "k8s", "KubeletSpecs.kubernetes.talos.dev";
    LinkStatus: "network", "LinkStatuses.net.talos.dev";
    MachineConfig: "config", "MachineConfigs.config.talos.dev";
    MachineStatus: "runtime", "MachineStatuses.runtime.talos.dev";
    MachineType: "config", "MachineTypes.config.talos.dev";
    Manifest: "controlplane", "Manifests.kubernetes.talos.dev";
    NodeAddress: "network", "NodeAddresses.net.talos.dev";
    NodeIpConfig: "k8s", "NodeIPConfigs.kubernetes.talos.dev";
    NodeStatus: "k8s", "NodeStatuses.kubernetes.talos.dev";
    Nodename: "k8s", "Nodenames.kubernetes.talos.dev";
    PlatformMetadata: "runtime", "PlatformMetadatas.talos.dev";
    ResourceDefinition: "meta", "ResourceDefinitions.meta.cosi.dev";
    SchedulerConfig: "controlplane", "SchedulerConfigs.kubernetes.talos.dev";
    SecurityState: "runtime", "SecurityStates.talos.dev";
    StaticPod: "k8s", "StaticPods.kubernetes.talos.dev";
    StaticPodStatus: "k8s", "StaticPodStatuses.kubernetes.talos.dev";
    SystemDisk: "runtime", "SystemDisks.block.talos.dev";
    SystemInformation: "hardware", "SystemInformations.hardware.talos.dev";
    UnattendedInstallStatus: "runtime", "UnattendedInstallStatuses.runtime.talos.dev";
    Version: "runtime", "Versions.runtime.talos.dev";
    VolumeStatus: "runtime", "VolumeStatuses.block.talos.dev";
}

package! {
    "talos.resource.definitions";
    enum MachineStage = "enums.RuntimeMachineStage" {
        Unknown = 0, Booting = 1, Installing = 2, Maintenance = 3, Running = 4,
        Rebooting = 5, ShuttingDown = 6, Resetting = 7, Upgrading = 8
    }
    enum InstallPhase = "enums.RuntimeUnattendedInstallPhase" {
        Pending = 0, Installing = 1, Installed = 2, WaitingForReboot = 3, Failed = 4
    }
    enum VolumePhase = "enums.BlockVolumePhase" {
        Waiting = 0, Failed = 1, Missing = 2, Located = 3, Provisioned = 4, Prepared = 5, Ready = 6, Closed = 7
    }
    enum VolumeType = "enums.BlockVolumeType" {
        Partition = 0, Disk = 1, Tmpfs = 2, Directory = 3, Symlink = 4, Overlay = 5, External = 6
    }
    enum Filesystem = "enums.BlockFilesystemType" {
        None = 0, Xfs = 1, Vfat = 2, Ext4 = 3, Iso9660 = 4, Swap = 5, Virtiofs = 6, Btrfs = 7
    }
    enum EncryptionProvider = "enums.BlockEncryptionProviderType" { None = 0, Luks2 = 1 }
    enum LinkType = "enums.NethelpersLinkType" { Netrom = 0, Ether = 1, Loopbck = 772 }
    enum MemberType = "enums.MachineType" { Unknown = 0, Init = 1, ControlPlane = 2, Worker = 3 }
    enum ConfigType = ".resource.config.MachineType" { Unknown = 0, Init = 1, ControlPlane = 2, Worker = 3 }

    message MachineConfig = ".resource.config.MachineConfigSpec" { 1 yaml_marshalled: Vec<u8> [bytes = "vec"] }
    message MachineType = ".resource.config.MachineTypeSpec" { 1 machine_type: i32 [enumeration = "ConfigType"] }
    message ResourceDefinition = ".cosi.resource.meta.ResourceDefinitionSpec" {
        1 resource_type: String [string],
        2 display_type: String [string],
        3 default_namespace: String [string],
        4 aliases: Vec<String> [string, repeated],
        5 all_aliases: Vec<String> [string, repeated],
    }

    message MachineStatus = "runtime.MachineStatusSpec" {
        1 stage: i32 [enumeration = "MachineStage"],
        2 status: Option<Readiness> [message, optional],
    }
    message Readiness = "runtime.MachineStatusStatus" {
        1 ready: bool [bool],
        2 unmet_conditions: Vec<Condition> [message, repeated],
    }
    message Condition = "runtime.UnmetCondition" { 1 name: String [string], 2 reason: String [string] }
    message Version = "runtime.VersionSpec" { 1 version: String [string] }
    message BootId = "runtime.BootIDSpec" { 1 boot_id: String [string] }
    message PlatformMetadata = "runtime.PlatformMetadataSpec" { 1 platform: String [string] }
    message SecurityState = "runtime.SecurityStateSpec" { 1 secure_boot: bool [bool] }
    message Diagnostic = "runtime.DiagnosticSpec" {
        1 message: String [string],
        2 details: Vec<String> [string, repeated],
    }
    message UnattendedInstallStatus = "runtime.UnattendedInstallStatusSpec" {
        1 image: String [string],
        2 phase: i32 [enumeration = "InstallPhase"],
        3 error: String [string],
    }
    message ExtensionStatus = "extensions.Layer" {
        1 image: String [string],
        2 metadata: Option<ExtensionMetadata> [message, optional],
    }
    message ExtensionMetadata = "extensions.Metadata" { 1 name: String [string], 2 version: String [string] }

    message Disk = "block.DiskSpec" {
        1 size: u64 [uint64],
        2 io_size: u64 [uint64],
        3 sector_size: u64 [uint64],
        4 readonly: bool [bool],
        5 model: String [string],
        6 serial: String [string],
        7 modalias: String [string],
        8 wwid: String [string],
        9 bus_path: String [string],
        10 sub_system: String [string],
        11 transport: String [string],
        12 rotational: bool [bool],
        13 cdrom: bool [bool],
        14 dev_path: String [string],
        15 pretty_size: String [string],
        16 secondary_disks: Vec<String> [string, repeated],
        17 uuid: String [string],
        18 symlinks: Vec<String> [string, repeated],
        19 firmware_version: String [string],
    }
    message VolumeStatus = "block.VolumeStatusSpec" {
        1 phase: i32 [enumeration = "VolumePhase"],
        2 location: String [string],
        3 error_message: String [string],
        7 parent_location: String [string],
        10 filesystem: i32 [enumeration = "Filesystem"],
        12 encryption_provider: i32 [enumeration = "EncryptionProvider"],
        16 r#type: i32 [enumeration = "VolumeType"],
    }
    message SystemDisk = "block.SystemDiskSpec" { 1 disk_id: String [string], 2 dev_path: String [string] }
    message LinkStatus = "network.LinkStatusSpec" {
        2 r#type: i32 [enumeration = "LinkType"],
        5 hardware_addr: Vec<u8> [bytes = "vec"],
        7 mtu: u32 [uint32],
        11 kind: String [string],
        13 bus_path: String [string],
        15 driver: String [string],
        22 link_state: bool [bool],
        30 permanent_addr: Vec<u8> [bytes = "vec"],
    }
    message NodeAddress = "network.NodeAddressSpec" { 1 addresses: Vec<NetIpPrefix> [message, repeated] }
    message HostnameStatus = "network.HostnameStatusSpec" { 1 hostname: String [string], 2 domainname: String [string] }
    message SystemInformation = "hardware.SystemInformationSpec" {
        1 manufacturer: String [string],
        2 product_name: String [string],
        4 serial_number: String [string],
        5 uuid: String [string],
    }

    message Nodename = "k8s.NodenameSpec" { 1 nodename: String [string], 3 skip_node_registration: bool [bool] }
    message NodeStatus = "k8s.NodeStatusSpec" {
        1 nodename: String [string],
        2 node_ready: bool [bool],
        3 unschedulable: bool [bool],
    }
    message NodeIpConfig = "k8s.NodeIPConfigSpec" {
        1 valid_subnets: Vec<String> [string, repeated],
        2 exclude_subnets: Vec<String> [string, repeated],
    }
    message KubePrismConfig = "k8s.KubePrismConfigSpec" { 3 endpoints: Vec<KubePrismEndpoint> [message, repeated] }
    message KubePrismEndpoint = "k8s.KubePrismEndpoint" { 1 host: String [string], 2 port: u32 [uint32] }
    message KubeletSpec = "k8s.KubeletSpecSpec" { 1 image: String [string] }
    message ApiServerConfig = "k8s.APIServerConfigSpec" { 1 image: String [string] }
    message ControllerManagerConfig = "k8s.ControllerManagerConfigSpec" {
        1 enabled: bool [bool],
        2 image: String [string],
    }
    message SchedulerConfig = "k8s.SchedulerConfigSpec" { 1 enabled: bool [bool], 2 image: String [string] }
    message StaticPod = "k8s.StaticPodSpec" { 1 pod: Option<Struct> [message, optional] }
    message StaticPodStatus = "k8s.StaticPodStatusSpec" { 1 pod_status: Option<Struct> [message, optional] }
    message EtcdSpec = "etcd.SpecSpec" { 3 image: String [string] }
    message ExtraManifestsConfig = "k8s.ExtraManifestsConfigSpec" {
        1 extra_manifests: Vec<ExtraManifest> [message, repeated],
    }
    message ExtraManifest = "k8s.ExtraManifest" {
        1 name: String [string],
        2 url: String [string],
        3 priority: String [string],
    }
    message Manifest = "k8s.ManifestSpec" { 1 items: Vec<ManifestItem> [message, repeated] }
    message ManifestItem = "k8s.SingleManifest" { 1 object: Option<Struct> [message, optional] }

    message ClusterInfo = "cluster.InfoSpec" { 1 cluster_id: String [string], 2 cluster_name: String [string] }
    message ClusterMember = "cluster.MemberSpec" {
        1 node_id: String [string],
        2 addresses: Vec<NetIp> [message, repeated],
        3 hostname: String [string],
        4 machine_type: i32 [enumeration = "MemberType"],
        5 operating_system: String [string],
    }
}
