//! The causes that `doctor` finds on running nodes.

codes! {
    Ignorable {
        /// A node does not answer, or fails the certificate check.
        NODE_SILENT = "node-silent",
        /// A machine is in maintenance mode.
        NODE_UNCONFIGURED = "node-unconfigured",
        /// A node is not ready, for no cause that has a code of its own.
        NODE_NOT_READY = "node-not-ready",
        /// A node has no route to something that it needs, or cannot add one.
        NO_ROUTE = "no-route",
        /// A node cannot look up a name that it needs.
        NO_DNS = "no-dns",
        /// A node reaches no time server.
        CLOCK_UNSYNCED = "clock-unsynced",
        /// The kubelet has no address to use, or one that Kubernetes uses too.
        NODE_ADDRESS = "node-address",
        /// An image cannot be pulled.
        IMAGE_PULL = "image-pull",
        /// No disk is the one that the config means.
        NO_DISK = "no-disk",
        /// The installer fails.
        INSTALL_FAILED = "install-failed",
        /// A volume cannot be made or opened.
        VOLUME_FAILED = "volume-failed",
        /// A file system is nearly full.
        DISK_FULL = "disk-full",
        /// A task of the boot has failed.
        BOOT_STOPPED = "boot-stopped",
        /// An extension's service waits for its `ExtensionServiceConfig`.
        EXTENSION_UNCONFIGURED = "extension-unconfigured",
        /// A service crashes or cannot start.
        SERVICE_FAILED = "service-failed",
        /// Talos cannot bring a setting into force.
        SETTING_FAILED = "setting-failed",
        /// etcd waits to be bootstrapped, or cannot join.
        ETCD_NOT_JOINED = "etcd-not-joined",
        /// etcd lacks a voter, or its quorum.
        ETCD_VOTER = "etcd-voter",
        /// etcd has an alarm.
        ETCD_ALARM = "etcd-alarm",
        /// A component of the control plane keeps crashing.
        POD_CRASHING = "pod-crashing",
        /// The kubelet does not get through to the API server.
        KUBELET_UNREGISTERED = "kubelet-unregistered",
        /// Kubernetes refuses a node's labels or taints.
        NODE_UPDATE_REFUSED = "node-update-refused",
        /// A bootstrap manifest cannot be fetched, read or applied.
        MANIFEST_FAILED = "manifest-failed",
        /// The control planes are well, and Kubernetes does not answer.
        KUBERNETES_SILENT = "kubernetes-silent",
        /// One of Talos's own diagnostics.
        TALOS_DIAGNOSTIC = "talos-diagnostic",
    }
}
