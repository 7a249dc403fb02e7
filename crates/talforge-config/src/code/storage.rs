//! The codes of the lints on disks, volumes and the boot.

codes! {
    Lint {
        /// A volume is on a disk that an earlier volume fills.
        VOLUME_NO_ROOM = "volume-no-room",
        /// A volume's size is too small to be meant.
        VOLUME_TOO_SMALL = "volume-too-small",
        /// Something needs a whole disk that has another use.
        DISK_IN_USE = "disk-in-use",
        /// A disk selector can match no disk.
        SELECTOR_MATCHES_NOTHING = "selector-matches-nothing",
        /// A path that should name a disk cannot.
        NOT_A_DISK = "not-a-disk",
        /// A disk cannot be mounted.
        MOUNT_UNUSABLE = "mount-unusable",
        /// A volume's encryption lacks a passphrase, an endpoint or a provider.
        ENCRYPTION_INCOMPLETE = "encryption-incomplete",
        /// A volume has only TPM keys, and the installer is not for SecureBoot.
        TPM_WITHOUT_SECUREBOOT = "tpm-without-secureboot",
        /// The installer is for another platform or way of booting, or lacks the node's schematic.
        INSTALLER_MISMATCH = "installer-mismatch",
        /// The installer is not published for the node's release.
        INSTALLER_UNPUBLISHED = "installer-unpublished",
        /// An extension's service waits for something that the node never has.
        EXTENSION_WAITS = "extension-waits",
        /// The config needs an extension that the installer lacks.
        EXTENSION_MISSING = "extension-missing",
        /// A kernel argument that Talos insists on is removed.
        KERNEL_ARG_REQUIRED = "kernel-arg-required",
        /// A sysctl has a value that Kubernetes cannot work with.
        SYSCTL_BREAKS_KUBERNETES = "sysctl-breaks-kubernetes",
        /// A sysctl or sysfs key names nothing that Linux has.
        SYSCTL_UNKNOWN = "sysctl-unknown",
        /// A file to overwrite or append to is not there.
        FILE_MISSING = "file-missing",
        /// A file is written twice.
        FILE_REPEATED = "file-repeated",
        /// A file is mounted into a pod whose user cannot read it.
        FILE_UNREADABLE = "file-unreadable",
        /// A customization of the CRI is not TOML.
        CRI_CONFIG_INVALID = "cri-config-invalid",
        /// A customization of the CRI stands where containerd does not look.
        CRI_CONFIG_IGNORED = "cri-config-ignored",
    }
}
