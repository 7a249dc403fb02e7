//! Each method's path, with the messages that it takes and gives.

use std::marker::PhantomData;

use super::{Download, Replies, Unary, Upload, common, cosi, etcd, machine, storage};

macro_rules! methods {
    ($($name:ident = $path:literal, $shape:ident($request:ty => $response:ty);)*) => {
        $(pub const $name: $shape<$request, $response> = $shape($path, PhantomData);)*

        #[cfg(test)]
        pub(super) const DECLARED: &[[&str; 4]] =
            &[$([$path, stringify!($shape), stringify!($request), stringify!($response)]),*];
    };
}

methods! {
    VERSION = "/machine.MachineService/Version", Unary(() => Replies<machine::Version>);
    APPLY = "/machine.MachineService/ApplyConfiguration",
        Unary(machine::ApplyConfigurationRequest => Replies<machine::ApplyConfiguration>);
    BOOTSTRAP = "/machine.MachineService/Bootstrap", Unary(machine::BootstrapRequest => Replies<machine::Bootstrap>);
    KUBECONFIG = "/machine.MachineService/Kubeconfig", Download(() => common::Data);
    READ = "/machine.MachineService/Read", Download(machine::ReadRequest => common::Data);
    LIST = "/machine.MachineService/List", Download(machine::ListRequest => machine::FileInfo);
    DMESG = "/machine.MachineService/Dmesg", Download(machine::DmesgRequest => common::Data);
    LOGS = "/machine.MachineService/Logs", Download(machine::LogsRequest => common::Data);
    CONTAINERS = "/machine.MachineService/Containers", Unary(machine::ContainersRequest => Replies<machine::Container>);
    MOUNTS = "/machine.MachineService/Mounts", Unary(() => Replies<machine::Mounts>);
    SERVICE_LIST = "/machine.MachineService/ServiceList", Unary(() => Replies<machine::ServiceList>);
    SERVICE_RESTART = "/machine.MachineService/ServiceRestart",
        Unary(machine::ServiceRestartRequest => Replies<machine::ServiceRestart>);
    EVENTS = "/machine.MachineService/Events", Download(machine::EventsRequest => machine::Event);
    REBOOT = "/machine.MachineService/Reboot", Unary(machine::RebootRequest => Replies<machine::Reboot>);
    RESET = "/machine.MachineService/Reset", Unary(machine::ResetRequest => Replies<machine::Reset>);
    UPGRADE = "/machine.MachineService/Upgrade", Unary(machine::UpgradeRequest => Replies<machine::Upgrade>);
    IMAGE_PULL = "/machine.MachineService/ImagePull", Unary(machine::ImagePullRequest => Replies<machine::ImagePull>);

    ETCD_MEMBER_LIST = "/machine.MachineService/EtcdMemberList",
        Unary(etcd::EtcdMemberListRequest => Replies<etcd::EtcdMembers>);
    ETCD_STATUS = "/machine.MachineService/EtcdStatus", Unary(() => Replies<etcd::EtcdStatus>);
    ETCD_ALARM_LIST = "/machine.MachineService/EtcdAlarmList", Unary(() => Replies<etcd::EtcdAlarm>);
    ETCD_FORFEIT_LEADERSHIP = "/machine.MachineService/EtcdForfeitLeadership",
        Unary(etcd::EtcdForfeitLeadershipRequest => Replies<etcd::EtcdForfeitLeadership>);
    ETCD_LEAVE = "/machine.MachineService/EtcdLeaveCluster",
        Unary(etcd::EtcdLeaveClusterRequest => Replies<etcd::EtcdLeaveCluster>);
    ETCD_REMOVE_MEMBER = "/machine.MachineService/EtcdRemoveMemberByID",
        Unary(etcd::EtcdRemoveMemberRequest => Replies<etcd::EtcdRemoveMember>);
    ETCD_SNAPSHOT = "/machine.MachineService/EtcdSnapshot", Download(etcd::EtcdSnapshotRequest => common::Data);
    ETCD_RECOVER = "/machine.MachineService/EtcdRecover", Upload(common::Data => Replies<etcd::EtcdRecover>);

    IMAGE_SERVICE_PULL = "/machine.ImageService/Pull",
        Download(machine::ImageServicePullRequest => machine::ImageServicePullResponse);
    LIFECYCLE_UPGRADE = "/machine.LifecycleService/Upgrade",
        Download(machine::LifecycleServiceUpgradeRequest => machine::LifecycleServiceUpgradeResponse);
    DISKS = "/storage.StorageService/Disks", Unary(() => Replies<storage::Disks>);
    RESOURCE_GET = "/cosi.resource.State/Get", Unary(cosi::GetRequest => cosi::GetResponse);
    RESOURCE_LIST = "/cosi.resource.State/List", Download(cosi::ListRequest => cosi::ListResponse);
}
