//! Messages of which the simulator has more than the client reads, numbered as in Talos's `.proto` files.

use prost::Message;
use talforge_api::proto::specs::Spec;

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
    ListRequest { 1 root: String [string], 2 recurse: bool [bool], 3 recursion_depth: i32 [int32] }
    FileInfo {
        2 name: String [string],
        5 modified: i64 [int64],
        6 is_dir: bool [bool],
        9 relative_name: String [string],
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
