//! Values that Talos assumes or generates, for the code that writes them, moves them or compares with them.

/// The domain of Services.
pub const DNS_DOMAIN: &str = "cluster.local";
/// The one subnet of pods.
pub const POD_SUBNET: &str = "10.244.0.0/16";
/// The one subnet of Services.
pub const SERVICE_SUBNET: &str = "10.96.0.0/12";
/// Where each node's own load balancer for the Kubernetes API listens.
pub const KUBE_PRISM_PORT: u16 = 7445;
/// Sidero Labs' public service.
pub const DISCOVERY_ENDPOINT: &str = "https://discovery.talos.dev/";
/// The only backend that the legacy document can have.
pub const FLANNEL_BACKEND: &str = "vxlan";
/// The UDP port of [`FLANNEL_BACKEND`].
pub const FLANNEL_PORT: u16 = 4789;
/// The key of both the label and the taint of a control plane's Node.
pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
/// The label that keeps a control plane out of the backends of external load balancers.
pub const LOAD_BALANCER_EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The arguments that an install copies from the running kernel to the command line that it builds.
#[rustfmt::skip]
pub(crate) const KEPT_KERNEL_ARGS: [&str; 7] = [
    "net.ifnames", "siderolink.api", "talos.auditd.disabled", "talos.config", "talos.dashboard.disabled",
    "talos.events.sink", "talos.logging.kernel",
];
