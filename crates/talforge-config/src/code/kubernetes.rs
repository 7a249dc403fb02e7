//! The codes of the lints on what Kubernetes and etcd refuse, and on the project as a whole.

codes! {
    Lint {
        /// A worker has a taint that it may not give itself.
        WORKER_TAINT = "worker-taint",
        /// A worker has a label that it may not give itself.
        RESTRICTED_LABEL = "restricted-label",
        /// An extra mount keeps the kubelet from starting.
        KUBELET_MOUNT = "kubelet-mount",
        /// The kubelet refuses a static pod, or cannot run it.
        STATIC_POD_INVALID = "static-pod-invalid",
        /// An extra volume makes the pod of a component invalid.
        EXTRA_VOLUME = "extra-volume",
        /// A component's requests or limits make its pod invalid.
        COMPONENT_RESOURCES = "component-resources",
        /// A component refuses a config file that Talos passes on to it.
        COMPONENT_CONFIG = "component-config",
        /// A component has no image, so it runs with Talos's defaults.
        COMPONENT_DEFAULTED = "component-defaulted",
        /// The API server is told to load an admission plugin that it lacks.
        POD_SECURITY_POLICY = "pod-security-policy",
        /// An etcd encryption key has another name than the one that Secrets were written with.
        ENCRYPTION_KEY_RENAMED = "encryption-key-renamed",
        /// A node's Talos release cannot start its etcd image.
        ETCD_UNSUPPORTED = "etcd-unsupported",
        /// Kubernetes needs a document or section that the config lacks.
        DOCUMENT_MISSING = "document-missing",
        /// A document has no effect without another.
        DOCUMENT_UNUSED = "document-unused",
        /// Flannel is on in a config that seems to mean another CNI.
        FLANNEL_LEFT_ON = "flannel-left-on",
        /// Flannel was lost in the move to documents.
        FLANNEL_DROPPED = "flannel-dropped",
        /// Discovery relies on a registry that cannot serve it.
        DISCOVERY_REGISTRY = "discovery-registry",
        /// The API server or the controller manager refuses the pod or service subnets.
        KUBERNETES_SUBNET = "kubernetes-subnet",
        /// Pods and Services have different primary address families.
        DUAL_STACK_ORDER = "dual-stack-order",
        /// The pod subnet has fewer ranges than the project has nodes.
        POD_SUBNET_EXHAUSTED = "pod-subnet-exhausted",
        /// An inline manifest cannot be applied as it is written.
        INLINE_MANIFEST = "inline-manifest",
        /// A manifest's URL does not lead to a manifest.
        EXTERNAL_MANIFEST = "external-manifest",
        /// Nodes differ in a setting that the whole cluster shares.
        SETTING_DIFFERS = "setting-differs",
        /// Only workers have a setting that only control planes read.
        SETTING_ON_WORKERS_ONLY = "setting-on-workers-only",
        /// No node takes ordinary pods.
        NO_SCHEDULABLE_NODE = "no-schedulable-node",
        /// The project has no control plane.
        NO_CONTROL_PLANE = "no-control-plane",
        /// A value is still a placeholder.
        PLACEHOLDER = "placeholder",
        /// A value is a reference to a secret, or its ciphertext, and not the secret.
        SECRET_UNRESOLVED = "secret-unresolved",
        /// talforge has no data for a release, or a patch is for another. `ignore` reaches only the warning.
        UNKNOWN_RELEASE = "unknown-release",
    }
}
