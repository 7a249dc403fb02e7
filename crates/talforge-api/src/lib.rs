//! The Talos gRPC messages and client. Internal to talforge: use the `talforge` crate.
//!
//! A [`Client`] talks to one machine, either with the cluster's credentials or in maintenance mode, and never
//! changes from one to the other. Its [`Error`] says which state the machine is in.

mod address;
pub mod bootstrap;
mod client;
mod connection;
pub mod doctor;
mod error;
mod identity;
pub mod install;
pub mod json;
mod log;
pub mod machine;
mod poll;
mod programs;
#[allow(missing_docs, reason = "the names are those of Talos's own protobuf files")]
pub mod proto;
mod status;
mod tls;
mod trace;
mod watch;

pub use address::Address;
pub use client::{
    Applied, ApplyMode, BlockDevice, Client, Component, ComponentConfig, EtcdData, ImageStore, KubeletState, Link,
    LogSource, Manifest, ManifestSource, PodState, Reset, Resource, Running, Service, Volume, WantedPod, Wipe,
    is_kernel_boot_id,
};
pub use error::{CertificateFault, Error, InvalidInput, Result, with_causes};
pub use identity::{Identity, WrongMachine};
pub use log::without_colours;
pub use poll::{Awaited, Poll};
pub use programs::Programs;
pub use proto::etcd::{AlarmType, EtcdMember, EtcdMemberAlarm, EtcdMemberStatus};
pub use proto::machine::RebootMode;
pub use proto::specs::{Condition, MachineStage as Stage};
pub use proto::storage::{Disk, DiskType};
pub use status::MachineStatus;
pub use tls::{Credentials, Fingerprint, MAINTENANCE_NAME, certificate_error};
pub use tonic::Code;
pub use watch::controllers::{FailedSetting, LogMark};
pub use watch::{Outlook, Readiness, Watch};
