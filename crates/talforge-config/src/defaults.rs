//! Values that Talos assumes or generates, for the code that writes them, moves them or compares with them.

/// The domain of Services.
pub const DNS_DOMAIN: &str = "cluster.local";
/// The one subnet of pods.
pub const POD_SUBNET: &str = "10.244.0.0/16";
/// The one subnet of Services.
pub const SERVICE_SUBNET: &str = "10.96.0.0/12";
/// Where each node's own load balancer for the Kubernetes API listens.
pub const KUBE_PRISM_PORT: u16 = 7445;
/// Where a control plane signs the certificates of workers.
pub const TRUSTD_PORT: u16 = 50001;
/// Where etcd serves the API servers and new members.
pub const ETCD_CLIENT_PORT: u16 = 2379;
/// Where etcd's members talk to one another.
pub const ETCD_PEER_PORT: u16 = 2380;
/// Where a kubelet serves the API servers.
pub const KUBELET_PORT: u16 = 10250;
/// Where a kubelet answers Talos's health check.
pub(crate) const KUBELET_HEALTH_PORT: u16 = 10248;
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
