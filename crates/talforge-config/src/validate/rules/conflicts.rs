//! Settings that may stand in the legacy document or in a document of their own, but not in both.

use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    kinds(&["HostnameConfig"], HOSTNAME),
    kinds(&["ResolverConfig"], RESOLVER),
    kinds(&["TimeSyncConfig"], TIME),
    kinds(&["VolumeConfig"], ENCRYPTION),
    kinds(&["KubeSpanConfig"], &[replaces("kubespan-conflict", &["machine.network.kubespan"])]),
    kinds(&["UnattendedInstallConfig"], &[replaces("install-conflict", &["machine.install"])]),
    kinds(&["ImageCacheConfig"], &[replaces("image-cache-conflict", &["machine.features.imageCache"])]),
    kinds(&["CRIBaseRuntimeSpecConfig"], &[replaces("runtime-spec-conflict", &["machine.baseRuntimeSpecOverrides"])]),
    kinds(&["DiscoveryIdentityConfig"], &[replaces("discovery-conflict", &["cluster.id", "cluster.secret"])]),
    kinds(&["DiscoveryServiceConfig"], &[replaces("discovery-conflict", &["cluster.discovery"])]),
    kinds(&["KubeletConfig"], &[replaces("kubelet-conflict", &["machine.kubelet"]).help(KEEP_COMPONENT)]),
    kinds(&["KubeCredentialProviderConfig"], &[replaces("kubelet-conflict", &["machine.kubelet"])]),
    kinds(&["KubeNodeConfig"], NODE),
    kinds(&["KubePrismConfig"], &[replaces("kubeprism-conflict", &["machine.features.kubePrism"])]),
    kinds(
        &["KubeTalosAPIAccessConfig"],
        &[replaces("api-access-conflict", &["machine.features.kubernetesTalosAPIAccess"])],
    ),
    kinds(
        &["KubeClusterConfig"],
        &[replaces("cluster-conflict", &["cluster.clusterName", "cluster.controlPlane.endpoint"])],
    ),
    kinds(
        &["KubeNetworkConfig", "KubeFlannelCNIConfig"],
        &[replaces("cluster-network-conflict", &["cluster.network"])],
    ),
    kinds(&["KubeAPIServerCAConfig"], &[replaces("ca-conflict", &["cluster.ca"])]),
    kinds(&["KubeAggregatorCAConfig"], &[replaces("ca-conflict", &["cluster.aggregatorCA"])]),
    kinds(&["KubeServiceAccountConfig"], &[replaces("service-account-conflict", &["cluster.serviceAccount"])]),
    kinds(
        &["KubeEtcdEncryptionConfig"],
        &[replaces(
            "etcd-encryption-conflict",
            &["cluster.secretboxEncryptionSecret", "cluster.aescbcEncryptionSecret"],
        )],
    ),
    kinds(
        &["KubeAPIServerConfig"],
        &[replaces("api-server-conflict", &["cluster.apiServer", "cluster.controlPlane.localAPIServerPort"])
            .help(KEEP_COMPONENT)],
    ),
    // Talos compares authorizers with the admission plugins, and not with the legacy `authorizationConfig`.
    kinds(
        &["KubeAdmissionControlConfig", "KubeAuthorizerConfig"],
        &[replaces("admission-conflict", &["cluster.apiServer.admissionControl"])],
    ),
    kinds(&["KubeAuditPolicyConfig"], &[replaces("audit-policy-conflict", &["cluster.apiServer.auditPolicy"])]),
    kinds(
        &["KubeControllerManagerConfig"],
        &[replaces(
            "controller-manager-conflict",
            &["cluster.controllerManager", "machine.controlPlane.controllerManager"],
        )
        .help(KEEP_COMPONENT)],
    ),
    kinds(
        &["KubeSchedulerConfig"],
        &[replaces("scheduler-conflict", &["cluster.scheduler", "machine.controlPlane.scheduler"])
            .help(KEEP_COMPONENT)],
    ),
    kinds(&["KubeProxyConfig"], &[replaces("proxy-conflict", &["cluster.proxy"])]),
    kinds(&["KubeCoreDNSConfig"], &[replaces("coredns-conflict", &["cluster.coreDNS"])]),
];

const KEEP_COMPONENT: &str = "set it in the document; for a setting that the document lacks, remove the document with \
    `$patch: delete` and repeat its `image` in the legacy section";

const HOSTNAME: &[Rule] = &[
    replaces("hostname-conflict", &["machine.network.hostname"]).help(
        "move the name to the node's `hostname` setting, or to HostnameConfig with `auto: off`; \
        dropping it renames the node",
    ),
    replaces_if("hostname-conflict", &["machine.features.stableHostname"], |stable| stable.bool()),
];

const RESOLVER: &[Rule] = &[
    replaces("resolver-conflict", &["machine.network.searchDomains"]),
    replaces_if("resolver-conflict", &["machine.network.nameservers"], |servers| {
        servers.items().any(|server| Addr::parse(server.str()).is_some())
    }),
    replaces_if("resolver-conflict", &["machine.network.disableSearchDomain"], |disabled| disabled.bool()),
    replaces("host-dns-conflict", &["machine.features.hostDNS"]).when(|resolver| !resolver.get("hostDNS").is_zero()),
];

const TIME: &[Rule] = &[
    replaces("time-conflict", &["machine.time.servers", "machine.time.bootTimeout"]),
    replaces_if("time-conflict", &["machine.time.disabled"], |disabled| disabled.bool()),
];

const ENCRYPTION: &[Rule] = &[
    replaces("encryption-conflict", &["machine.systemDiskEncryption.state"]).when(|volume| encrypts(volume, "STATE")),
    replaces("encryption-conflict", &["machine.systemDiskEncryption.ephemeral"])
        .when(|volume| encrypts(volume, "EPHEMERAL")),
];

const NODE: &[Rule] = &[
    replaces("node-conflict", &["cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters"]).help(
        "to run pods on control planes, delete the taint `node-role.kubernetes.io/control-plane` in KubeNodeConfig",
    ),
    replaces(
        "node-conflict",
        &["machine.kubelet.skipNodeRegistration", "machine.kubelet.registerWithFQDN", "machine.kubelet.nodeIP"],
    ),
    replaces("node-conflict", &["machine.nodeLabels", "machine.nodeAnnotations", "machine.nodeTaints"]),
];

fn encrypts(volume: View<'_>, name: &str) -> bool {
    volume.get("name").str() == name && !volume.get("encryption.provider").is_zero()
}
