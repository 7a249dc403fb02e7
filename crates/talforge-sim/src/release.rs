//! Where Talos's releases behave differently, as its source has it.
//!
//! The client has a table of its own. They are kept apart so that a mistake in one shows against the other.

use talforge_config::Version;

/// Something that Talos has from some minor release on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// The calls EtcdStatus and EtcdAlarmList.
    EtcdStatus,
    /// The maintenance certificate has a common name.
    MaintenanceName,
    /// The call ImagePull.
    ImagePull,
    /// The resource that tells of SecureBoot.
    SecurityState,
    /// The scheduler's config is a file, which counts in the API server's `config-file-version`.
    SchedulerFile,
    /// The service `syslogd`.
    Syslogd,
    /// Disks and volumes are resources.
    BlockResources,
    /// Diagnostics are resources.
    Diagnostics,
    /// An upgrade keeps EPHEMERAL and the etcd member, whatever `preserve` says.
    UpgradeKeepsData,
    /// Reading a missing file is NotFound.
    FileNotFound,
    /// The API server's authorization config is a file, which counts in its `config-file-version`.
    AuthorizationFile,
    /// A reader may ask for etcd's status and alarms, and the backup role for those and the members.
    OpenEtcdStatus,
    /// An apply checks the install disk only if a selector picks it. Before, it checks a path too.
    UncheckedDiskPath,
    /// The saved config and the booted version are resources, and a configured machine insists on v1alpha1.
    PersistentConfig,
    /// An image that a registry lacks is asked for five more times.
    RetriesMissingImages,
    /// A reset of the system disk takes every disk that holds a system volume.
    WipesVolumeDisks,
    /// The config resource's YAML form is a string that holds the config.
    WrappedConfigResource,
    /// Only an admin may read the API server's config and the kubelet's.
    SensitiveSettings,
    /// The image and lifecycle services.
    LifecycleService,
    /// Maintenance mode is the ordinary API with a reader's rights.
    OrdinaryMaintenance,
    /// Bootstrap manifests are applied on the server's side, and marked as part of an inventory.
    ManifestInventory,
    /// An apply never reboots and never says that a reboot is needed.
    ApplyNeverReboots,
    /// The boot id is a resource, and static pods are made from `final-` configs.
    BootResources,
    /// A controller can install, and shows its progress in a resource.
    UnattendedInstall,
    /// ETCD, KUBELET, CRI and LOG may be partitions.
    DedicatedVolumes,
    /// A pull through the API is tried once.
    SinglePull,
    /// The CRI restarts for new registry logins.
    LiveRegistryLogins,
    /// The CRI is a service from the start, and `sandboxd` is one too.
    Sandboxd,
    /// A bootstrap ends the boot at once, also while the kubelet is not up.
    BootstrapEndsBoot,
}

impl Feature {
    pub fn is_in(self, release: &Version) -> bool {
        use Feature::*;
        let minor = match self {
            EtcdStatus => 4,
            MaintenanceName | ImagePull | SecurityState => 5,
            SchedulerFile => 6,
            Syslogd => 7,
            BlockResources | Diagnostics | UpgradeKeepsData | FileNotFound => 8,
            AuthorizationFile | UncheckedDiskPath => 9,
            OpenEtcdStatus | PersistentConfig | RetriesMissingImages | WipesVolumeDisks => 10,
            WrappedConfigResource | SensitiveSettings => 12,
            LifecycleService | OrdinaryMaintenance | ManifestInventory => 13,
            ApplyNeverReboots | BootResources | UnattendedInstall | DedicatedVolumes | SinglePull
            | LiveRegistryLogins | Sandboxd | BootstrapEndsBoot => 14,
        };
        release.minor >= minor
    }
}

/// Whether this setting under `machine` changes without a reboot. So do `debug` and all of `cluster`.
pub fn is_live(setting: &str, release: &Version) -> bool {
    let minor = match setting {
        "time" | "certSANs" | "install" | "network" | "sysfs" | "sysctls" | "logging" | "controlPlane" | "kubelet"
        | "kernel" | "registries" | "pods" | "seccompProfiles" | "nodeLabels" => 3,
        "features.kubernetesTalosAPIAccess" => 3,
        "features.kubePrism" => 5,
        "nodeTaints" => 6,
        "ca" | "acceptedCAs" | "features.hostDNS" => 7,
        "nodeAnnotations" => 8,
        "features.imageCache" | "features.nodeAddressSortAlgorithm" => 9,
        _ => return false,
    };
    release.minor >= minor
}

/// The etcd of a config that names none. Only its minor version is that of the release's.
pub fn default_etcd(release: &Version) -> &'static str {
    match release.minor {
        ..=10 => "gcr.io/etcd-development/etcd:v3.5.21",
        11..=13 => "registry.k8s.io/etcd:v3.6.12",
        14.. => "registry.k8s.io/etcd:3.7.1",
    }
}

pub fn default_time_server(release: &Version) -> &'static str {
    if release.minor < 7 { "pool.ntp.org" } else { "time.cloudflare.com" }
}
