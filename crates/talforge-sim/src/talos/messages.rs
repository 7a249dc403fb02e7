//! Messages of Talos's API that the simulator writes with more than the client reads, numbered as in its `.proto` files.

use prost::Message;
use prost_types::Struct;
use talforge_api::proto::specs::Spec;

pub const DMESG: &str = "/machine.MachineService/Dmesg";
pub const LIST: &str = "/machine.MachineService/List";
pub const LOGS: &str = "/machine.MachineService/Logs";

/// Declares messages. A field is `number name: RustType [prost attributes]`; a resource's spec has its place first.
macro_rules! messages {
    ($($message:ident $(in $namespace:literal as $type:literal)? { $($tag:tt $field:ident: $rust:ty [$($kind:tt)*]),* $(,)? })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub struct $message { $(#[prost($($kind)*, tag = $tag)] pub $field: $rust),* }

        $(impl Spec for $message {
            const NAMESPACE: &'static str = $namespace;
            const TYPE: &'static str = $type;
        })?
    )*};
}

messages! {
    LogsRequest { 1 namespace: String [string], 2 id: String [string], 5 tail_lines: i32 [int32] }
    ListRequest { 1 root: String [string], 2 recurse: bool [bool], 3 recursion_depth: i32 [int32] }
    FileInfo {
        2 name: String [string],
        5 modified: i64 [int64],
        6 is_dir: bool [bool],
        9 relative_name: String [string],
    }

    StaticPod in "k8s" as "StaticPods.kubernetes.talos.dev" { 1 pod: Option<Struct> [message, optional] }
    StaticPodStatus in "k8s" as "StaticPodStatuses.kubernetes.talos.dev" {
        1 pod_status: Option<Struct> [message, optional],
    }
    ConfigStatus in "controlplane" as "ConfigStatuses.kubernetes.talos.dev" {
        1 ready: bool [bool],
        2 version: String [string],
    }
    SecretsStatus in "controlplane" as "SecretStatuses.kubernetes.talos.dev" {
        1 ready: bool [bool],
        2 version: String [string],
    }
    ExtraManifestsConfig in "controlplane" as "ExtraManifestsConfigs.kubernetes.talos.dev" {
        1 extra_manifests: Vec<ExtraManifest> [message, repeated],
    }
    ExtraManifest {
        1 name: String [string],
        2 url: String [string],
        3 priority: String [string],
        5 inline_manifest: String [string],
    }
    EtcdSpec in "etcd" as "EtcdSpecs.etcd.talos.dev" { 1 name: String [string], 3 image: String [string] }
    TimeStatus in "runtime" as "TimeStatuses.v1alpha1.talos.dev" { 1 synced: bool [bool], 3 sync_disabled: bool [bool] }
    SecurityState in "runtime" as "SecurityStates.talos.dev" { 1 secure_boot: bool [bool], 5 booted_with_uki: bool [bool] }

    Disk in "runtime" as "Disks.block.talos.dev" {
        1 size: u64 [uint64],
        2 io_size: u64 [uint64],
        3 sector_size: u64 [uint64],
        4 readonly: bool [bool],
        5 model: String [string],
        6 serial: String [string],
        8 wwid: String [string],
        9 bus_path: String [string],
        10 sub_system: String [string],
        11 transport: String [string],
        12 rotational: bool [bool],
        14 dev_path: String [string],
        15 pretty_size: String [string],
        18 symlinks: Vec<String> [string, repeated],
    }
    VolumeStatus in "runtime" as "VolumeStatuses.block.talos.dev" {
        1 phase: i32 [int32],
        2 location: String [string],
        3 error_message: String [string],
        7 parent_location: String [string],
        8 partition_index: i64 [int64],
        10 filesystem: i32 [int32],
        11 mount_location: String [string],
        12 encryption_provider: i32 [int32],
        16 r#type: i32 [int32],
        19 parent_id: String [string],
    }
}
