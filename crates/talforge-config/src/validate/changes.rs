//! Where the validation of one Talos release differs from the one before.
//!
//! A rule about a field needs no row here if it is as old as the field: older packs refuse the field itself.

use crate::{Contract, Version};

/// Something that a release began to check, or stopped checking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    EtcdOnlyOnControlPlanes,
    PersistIsMandatory,
    InstallExtensionsDeprecated,
    /// A Node's name is its hostname without the characters that Kubernetes refuses.
    NodeNamesMended,
    /// A legacy `deviceSelector` applies to all the links that it matches, and not only to the first.
    SelectorsTakeEveryMatch,
    ContainersNeedHostDns,
    NoCaKeysOnWorkers,
    MachineCaRequired,
    /// An install on metal keeps `console=ttyS0` from the running kernel.
    SerialConsoleKept,
    DiskSelectorBecomesCel,
    BridgeMembersUnaddressed,
    NullEntriesRefused,
    ImageCacheVolume,
    CelGlobAndDiskUuid,
    CelDiskSymlinks,
    /// New installations on UEFI machines boot a unified kernel image.
    UkiOnUefi,
    StateVolume,
    RbacAlwaysOn,
    /// The API server is never told to load the PodSecurityPolicy plugin.
    NoPodSecurityPolicy,
    ArpFilterModes,
    CelVolumeOffset,
    AutoHostnameMayBeOff,
    LinkAliasPatterns,
    ForwardingNeedsHostDns,
    ImageAndMetaRoles,
    CelLinkVrf,
    RuntimeSpec13,
    /// Kubernetes, discovery and the installer got documents, so the legacy sections became optional.
    LegacySectionsOptional,
    /// A worker's kubelet registers its Node with the taints of the config.
    WorkersRegisterWithTaints,
    LegacyFilesDeprecated,
    NameserversChecked,
    RegistryIdentityOnlyPem,
    DirectoriesMountSecurely,
    DataVolumes,
    Btrfs,
    CelDiskFirmwareAndLinkVeth,
    CelNoDurationFromInt,
    /// `-NAME` removes a kernel argument.
    KernelArgsRemovable,
    /// The ZFS extension has a service, which waits for the module.
    ZfsService,
    ExtensionServiceConfigs,
    Containerd2,
    GpuDriversAreExtensions,
    InstallExtensionsIgnored,
    FactoryInstallersOnly,
    /// The CRI's customization is read from the config, and is no file that Talos ships and replaces.
    CriCustomizationFromConfig,
    /// Talos writes the scheduler's config file.
    SchedulerFile,
    /// Talos gives the API server its authorizers in a file.
    AuthorizationFile,
    /// The API server and etcd take only TLS 1.3.
    Tls13Required,
    /// Talos sets etcd's feature gates, in place of its experimental flags.
    EtcdFeatureGates,
}

impl Change {
    /// The first minor release of Talos 1 with the change.
    const fn minor(self) -> u32 {
        use Change::*;
        match self {
            EtcdOnlyOnControlPlanes | PersistIsMandatory | InstallExtensionsDeprecated => 6,
            NodeNamesMended | SelectorsTakeEveryMatch => 6,
            ContainersNeedHostDns | NoCaKeysOnWorkers => 7,
            MachineCaRequired | SerialConsoleKept => 8,
            DiskSelectorBecomesCel | BridgeMembersUnaddressed | NullEntriesRefused => 9,
            ImageCacheVolume | CelGlobAndDiskUuid => 9,
            CelDiskSymlinks | UkiOnUefi => 10,
            StateVolume => 11,
            RbacAlwaysOn | NoPodSecurityPolicy | ArpFilterModes | CelVolumeOffset => 12,
            AutoHostnameMayBeOff | LinkAliasPatterns | ForwardingNeedsHostDns | ImageAndMetaRoles | CelLinkVrf => 13,
            RuntimeSpec13 => 13,
            LegacySectionsOptional | LegacyFilesDeprecated | NameserversChecked | RegistryIdentityOnlyPem => 14,
            DirectoriesMountSecurely | DataVolumes | Btrfs | WorkersRegisterWithTaints => 14,
            CelDiskFirmwareAndLinkVeth | CelNoDurationFromInt => 14,
            KernelArgsRemovable | ZfsService => 6,
            ExtensionServiceConfigs => 7,
            Containerd2 => 8,
            GpuDriversAreExtensions => 9,
            InstallExtensionsIgnored => 10,
            FactoryInstallersOnly | CriCustomizationFromConfig => 14,
            SchedulerFile => 6,
            AuthorizationFile => 9,
            Tls13Required | EtcdFeatureGates => 14,
        }
    }
}

/// The release whose rules apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Release(Contract);

impl Release {
    pub(super) fn of(version: &Version) -> Self {
        Self(version.contract())
    }

    pub(super) fn has(self, change: Change) -> bool {
        self.0 >= Contract::v1(change.minor())
    }
}
