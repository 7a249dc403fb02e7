//! The codes of the lints on the flags and feature gates of Kubernetes and etcd.

codes! {
    Lint {
        /// A component's release has no such flag.
        UNKNOWN_FLAG = "unknown-flag",
        /// Talos keeps a flag to itself.
        DENIED_FLAG = "denied-flag",
        /// A component cannot read the value of a flag.
        FLAG_VALUE = "flag-value",
        /// A flag of the API server excludes another, or lacks one that it needs.
        FLAG_CONFLICT = "flag-conflict",
        /// A flag names a file that the component's pod does not have.
        FLAG_FILE_UNMOUNTED = "flag-file-unmounted",
        /// A component's release has no such feature gate, or does not let it be set this way.
        UNKNOWN_FEATURE_GATE = "unknown-feature-gate",
        /// The API server's release has no such admission plugin.
        UNKNOWN_ADMISSION_PLUGIN = "unknown-admission-plugin",
        /// Talos or the kubelet refuses the kubelet's config.
        KUBELET_CONFIG = "kubelet-config",
    }
}
