//! Ways to break a node of Talos v1.13 with a config that it accepts.
//!
//! The end-to-end suite causes each on a real node, and can record that node's answers in `xtask/outages`. The tests
//! hold `doctor` to those answers, and `validate` to the fragments.

pub struct Outage {
    /// Of its fragment and its recording.
    pub name: &'static str,
    pub is_on_control_plane: bool,
    pub acts: Acts,
    pub fragment: &'static str,
    /// The code of `doctor`'s finding.
    pub cause: &'static str,
    /// The line of the fragment that it points at.
    pub line: u32,
    /// The lint that warns of it. Some outages show in no config.
    pub lint: Option<&'static str>,
}

impl Outage {
    /// The node then tells nothing. So nothing is recorded, and the line is the lint's.
    pub fn silences(&self) -> bool {
        self.cause == "node-silent"
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Acts {
    AtOnce,
    /// At once, in try mode, since the node could not be sent another config.
    OnTrial,
    AtBoot,
}

const fn worker(
    name: &'static str,
    acts: Acts,
    cause: &'static str,
    line: u32,
    lint: &'static str,
    fragment: &'static str,
) -> Outage {
    let lint = if lint.is_empty() { None } else { Some(lint) };
    Outage { name, is_on_control_plane: false, acts, fragment, cause, line, lint }
}

const fn control_plane(
    name: &'static str,
    acts: Acts,
    cause: &'static str,
    line: u32,
    lint: &'static str,
    fragment: &'static str,
) -> Outage {
    Outage { is_on_control_plane: true, ..worker(name, acts, cause, line, lint, fragment) }
}

/// Neighbours on one machine have different causes, so that what is left of one is not taken for the next.
#[rustfmt::skip]
pub const ALL: &[Outage] = {
    use Acts::*;
    &[
        worker("closed-api", OnTrial, "node-silent", 4, "firewall-closes-port", "\
apiVersion: v1alpha1
kind: NetworkRuleConfig
name: pods
portSelector: {ports: [1-65535], protocol: tcp}
ingress: [{subnet: 10.244.0.0/16}]
"),
        worker("dhcp-turned-off", OnTrial, "node-silent", 1, "dhcp-turned-off", "\
apiVersion: v1alpha1
kind: LinkConfig
name: lo
addresses: [{address: 169.254.20.10/32}]
"),
        worker("worker-taint", AtOnce, "node-update-refused", 3, "worker-taint", "\
machine:
  nodeTaints:
    dedicated: batch:NoSchedule
"),
        worker("misspelt-sysctl", AtOnce, "setting-failed", 4, "", "\
machine:
  sysctls:
    vm.swappiness: '10'
    net.core.somaxcon: '4096'
"),
        worker("volume-without-disk", AtOnce, "no-disk", 5, "", "\
apiVersion: v1alpha1
kind: UserVolumeConfig
name: fast
provisioning:
  diskSelector: {match: disk.transport == 'nvme'}
  minSize: 1GiB
"),
        worker("volume-without-room", AtOnce, "volume-failed", 5, "volume-no-room", "\
apiVersion: v1alpha1
kind: SwapVolumeConfig
name: swap
provisioning:
  diskSelector: {match: system_disk}
  minSize: 1GiB
"),
        worker("restricted-label", AtOnce, "node-update-refused", 4, "restricted-label", "\
machine:
  nodeLabels:
    rack: a
    node-role.kubernetes.io/worker: ''
"),
        worker("denied-kubelet-flag", AtOnce, "setting-failed", 5, "denied-flag", "\
machine:
  kubelet:
    extraArgs:
      v: '2'
      cert-dir: /var/pki
"),
        worker("foreign-gateway", AtOnce, "no-route", 6, "gateway-unreachable", "\
machine:
  network:
    interfaces:
      - deviceSelector: {physical: true}
        addresses: [10.5.0.21/24]
        routes: [{network: 0.0.0.0/0, gateway: 10.6.0.1}]
"),
        worker("misspelt-kubelet-flag", AtOnce, "service-failed", 5, "unknown-flag", "\
machine:
  kubelet:
    extraArgs:
      v: '2'
      rotate-server-certificate: 'true'
"),
        worker("missing-kubelet-image", AtOnce, "image-pull", 3, "", "\
machine:
  kubelet:
    image: ghcr.io/siderolabs/kubelet:v1.33.99
"),

        worker("foreign-node-ip", AtBoot, "node-address", 4, "node-ip-unmatched", "\
machine:
  kubelet:
    nodeIP:
      validSubnets: [192.168.1.0/24]
"),
        worker("wrong-endpoint-port", AtBoot, "kubelet-unregistered", 3, "endpoint-port", "\
cluster:
  controlPlane:
    endpoint: https://10.5.0.11:6444
"),
        worker("silent-time-server", AtBoot, "clock-unsynced", 4, "", "\
apiVersion: v1alpha1
kind: TimeSyncConfig
ntp:
  servers: [10.5.0.99]
"),
        worker("silent-nameserver", AtBoot, "no-dns", 8, "", "\
apiVersion: v1alpha1
kind: TimeSyncConfig
ntp:
  servers: [time.example.org]
---
apiVersion: v1alpha1
kind: ResolverConfig
nameservers: [{address: 10.5.0.98}]
"),
        worker("node-in-service-subnet", AtBoot, "node-silent", 4, "address-in-kubernetes-subnet", "\
cluster:
  network:
    podSubnets: [10.244.0.0/16]
    serviceSubnets: [10.5.0.0/16]
"),

        control_plane("malformed-manifest", AtOnce, "manifest-failed", 10, "inline-manifest", "\
cluster:
  inlineManifests:
    - name: good
      contents: |
        apiVersion: v1
        kind: Namespace
        metadata: {name: web}
    - name: bad
      contents: |
        apiVersion: v1
        kind: Namespace
        metadata: {name: storage, labels: tier=fast}
"),
        control_plane("unknown-feature-gate", AtOnce, "pod-crashing", 5, "unknown-feature-gate", "\
cluster:
  apiServer:
    extraArgs:
      v: '1'
      feature-gates: EphemeralContainers=true
"),
        control_plane("small-etcd-quota", AtBoot, "etcd-alarm", 4, "", "\
cluster:
  etcd:
    extraArgs:
      quota-backend-bytes: '100000'
"),
        control_plane("misspelt-etcd-flag", AtBoot, "service-failed", 4, "unknown-flag", "\
cluster:
  etcd:
    extraArgs:
      listen-metrics-url: http://0.0.0.0:2381
"),
    ]
};
