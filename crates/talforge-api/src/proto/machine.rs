//! Messages of the machine, image and lifecycle services, but for those about etcd.

use prost_types::{Any, Duration, Timestamp};

use super::common::{self, ContainerdInstance};

package! {
    "machine";
    enum ApplyMode = "ApplyConfigurationRequest.Mode" { Reboot = 0, Auto = 1, NoReboot = 2, Staged = 3, Try = 4 }
    enum RebootMode = "RebootRequest.Mode" { Default = 0, Powercycle = 1, Force = 2 }
    enum WipeMode = "ResetRequest.WipeMode" { All = 0, SystemDisk = 1, UserDisks = 2 }
    enum SequenceAction = "SequenceEvent.Action" { Noop = 0, Start = 1, Stop = 2 }
    enum TaskAction = "TaskEvent.Action" { Start = 0, Stop = 1 }
    enum Stage = "MachineStatusEvent.MachineStage" {
        Unknown = 0, Booting = 1, Installing = 2, Maintenance = 3, Running = 4,
        Rebooting = 5, ShuttingDown = 6, Resetting = 7, Upgrading = 8
    }

    message Version {
        2 version: Option<VersionInfo> [message, optional],
        3 platform: Option<PlatformInfo> [message, optional],
        4 features: Option<FeaturesInfo> [message, optional],
    }
    message VersionInfo {
        1 tag: String [string],
        2 sha: String [string],
        5 os: String [string],
        6 arch: String [string],
    }
    message PlatformInfo { 1 name: String [string], 2 mode: String [string] }
    message FeaturesInfo { 1 rbac: bool [bool] }

    message ApplyConfigurationRequest {
        1 data: Vec<u8> [bytes = "vec"],
        4 mode: i32 [enumeration = "ApplyMode"],
        5 dry_run: bool [bool],
        6 try_mode_timeout: Option<Duration> [message, optional],
    }
    message ApplyConfiguration {
        2 warnings: Vec<String> [string, repeated],
        3 mode: i32 [enumeration = "ApplyMode"],
        4 mode_details: String [string],
    }

    message BootstrapRequest { 1 recover_etcd: bool [bool], 2 recover_skip_hash_check: bool [bool] }
    message Bootstrap {}

    message ServiceRestartRequest { 1 id: String [string] }
    message ServiceRestart {}

    message ReadRequest { 1 path: String [string] }
    message ListRequest { 1 root: String [string] }
    message FileInfo {
        2 name: String [string],
        6 is_dir: bool [bool],
        7 error: String [string],
        9 relative_name: String [string],
    }

    message DmesgRequest { 1 follow: bool [bool], 2 tail: bool [bool] }
    message LogsRequest {
        1 namespace: String [string],
        2 id: String [string],
        3 driver: i32 [enumeration = "common::ContainerDriver"],
        4 follow: bool [bool],
        5 tail_lines: i32 [int32],
    }

    message ContainersRequest { 1 namespace: String [string], 2 driver: i32 [enumeration = "common::ContainerDriver"] }
    message Container { 2 containers: Vec<ContainerInfo> [message, repeated] }
    message ContainerInfo { 2 id: String [string], 5 status: String [string] }

    message Mounts { 2 stats: Vec<MountStat> [message, repeated] }
    message MountStat {
        1 filesystem: String [string],
        2 size: u64 [uint64],
        3 available: u64 [uint64],
        4 mounted_on: String [string],
    }

    message ServiceList { 2 services: Vec<ServiceInfo> [message, repeated] }
    message ServiceInfo {
        1 id: String [string],
        2 state: String [string],
        3 events: Option<ServiceEvents> [message, optional],
        4 health: Option<ServiceHealth> [message, optional],
    }
    message ServiceEvents { 1 events: Vec<ServiceEvent> [message, repeated] }
    message ServiceEvent {
        1 msg: String [string],
        2 state: String [string],
        3 ts: Option<Timestamp> [message, optional],
    }
    message ServiceHealth {
        1 unknown: bool [bool],
        2 healthy: bool [bool],
        3 last_message: String [string],
        4 last_change: Option<Timestamp> [message, optional],
    }

    message EventsRequest { 1 tail_events: i32 [int32], 4 with_actor_id: String [string] }
    message Event { 2 data: Option<Any> [message, optional], 3 id: String [string], 4 actor_id: String [string] }
    message SequenceEvent {
        1 sequence: String [string],
        2 action: i32 [enumeration = "SequenceAction"],
        3 error: Option<common::Error> [message, optional],
    }
    message TaskEvent { 1 task: String [string], 2 action: i32 [enumeration = "TaskAction"] }
    message MachineStatusEvent { 1 stage: i32 [enumeration = "Stage"], 2 status: Option<Readiness> [message, optional] }
    message Readiness = "MachineStatusEvent.MachineStatus" {
        1 ready: bool [bool],
        2 unmet_conditions: Vec<Condition> [message, repeated],
    }
    message Condition = "MachineStatusEvent.MachineStatus.UnmetCondition" {
        1 name: String [string],
        2 reason: String [string],
    }

    message RebootRequest { 1 mode: i32 [enumeration = "RebootMode"] }
    message Reboot { 2 actor_id: String [string] }

    message ResetRequest {
        1 graceful: bool [bool],
        2 reboot: bool [bool],
        3 system_partitions_to_wipe: Vec<ResetPartitionSpec> [message, repeated],
        5 mode: i32 [enumeration = "WipeMode"],
    }
    message ResetPartitionSpec { 1 label: String [string], 2 wipe: bool [bool] }
    message Reset { 2 actor_id: String [string] }

    message UpgradeRequest {
        1 image: String [string],
        2 preserve: bool [bool],
        3 stage: bool [bool],
        4 force: bool [bool],
    }
    message Upgrade { 2 ack: String [string], 3 actor_id: String [string] }

    message ImagePullRequest {
        1 namespace: i32 [enumeration = "common::ContainerdNamespace"],
        2 reference: String [string],
    }
    message ImagePull {}
    message ImageServicePullRequest {
        1 containerd: Option<ContainerdInstance> [message, optional],
        3 image_ref: String [string],
    }
    // Upstream's `oneof` fields are optional fields on the wire.
    message ImageServicePullResponse { 1 name: Option<String> [string, optional] }

    message LifecycleServiceUpgradeRequest {
        1 containerd: Option<ContainerdInstance> [message, optional],
        2 source: Option<InstallArtifactsSource> [message, optional],
    }
    message InstallArtifactsSource { 1 image_name: String [string] }
    message LifecycleServiceUpgradeResponse { 1 progress: Option<InstallProgress> [message, optional] }
    message InstallProgress = "LifecycleServiceInstallProgress" {
        1 message: Option<String> [string, optional],
        2 exit_code: Option<i32> [int32, optional],
    }
}
