//! The sections of the legacy document that have a document of their own, and what each field is called there.

use super::mover::Mover;
use super::{cluster, machine};
use talforge_config::Capability::{self, MultidocKubeSpan, MultidocKubernetes, MultidocNetwork, UnattendedInstall};

/// Legacy settings that move together or not at all.
pub struct Section {
    /// What the solver knows it by. Users see it in the name of `00-legacy-NAME.yaml`.
    pub name: &'static str,
    /// The legacy paths that must be empty once it has moved.
    pub roots: &'static [&'static str],
    /// The documents that it goes to. The fields go to the first.
    pub kinds: &'static [&'static str],
    /// Contracts with this capability get it as documents.
    pub since: Capability,
    /// Whether its documents are refused on workers, where the legacy form does nothing.
    pub control_plane: bool,
    /// Whether the base config fills it from the secrets bundle.
    pub secret: bool,
    /// The path under the first root, or from the top with a leading dot; and the path in the document.
    pub(super) fields: &'static [(&'static str, &'static str, Conversion)],
    /// What a table cannot say. It runs before the fields are moved.
    pub(super) rest: fn(&mut Mover),
    /// Whether deleting the first root deletes the documents, as opposed to fields that they share with others.
    pub(super) owns_kinds: bool,
}

/// What happens to a field's value on the way. A value that does not convert stays, and holds its section back.
#[derive(Clone, Copy)]
pub(super) enum Conversion {
    Same,
    /// `disabled` becomes `enabled`.
    Inverted,
    /// Base64 becomes the PEM text that it holds.
    Pem,
    /// The document has no such field, and always behaves as with this value.
    Implied(bool),
    /// Talos no longer reads it.
    Obsolete,
}

use Conversion::{Implied, Inverted, Obsolete, Pem, Same};

type Names = &'static [&'static str];

const fn section(name: &'static str, roots: Names, kinds: Names) -> Section {
    let since = MultidocKubernetes;
    Section {
        name,
        roots,
        kinds,
        since,
        control_plane: false,
        secret: false,
        fields: &[],
        rest: |_| {},
        owns_kinds: true,
    }
}

impl Section {
    const fn since(self, since: Capability) -> Self {
        Self { since, ..self }
    }

    const fn control_plane(self) -> Self {
        Self { control_plane: true, ..self }
    }

    const fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    const fn sharing(self) -> Self {
        Self { owns_kinds: false, ..self }
    }

    const fn fields(self, fields: &'static [(&'static str, &'static str, Conversion)]) -> Self {
        Self { fields, ..self }
    }

    const fn rest(self, rest: fn(&mut Mover)) -> Self {
        Self { rest, ..self }
    }

    /// Whether a legacy path is one of its roots or under one.
    pub fn holds(&self, path: &str) -> bool {
        self.roots
            .iter()
            .any(|root| path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
    }
}

/// A section that lies within another comes before it, or the outer one would find its keys left over.
#[rustfmt::skip]
pub static SECTIONS: &[Section] = &[
    section("hostname", &["machine.network.hostname", "machine.features.stableHostname"], &["HostnameConfig"])
        .since(MultidocNetwork).sharing().rest(machine::hostname),
    section("old-features", &["machine.features.rbac", "machine.features.apidCheckExtKeyUsage"], &[])
        .since(MultidocNetwork)
        .fields(&[(".machine.features.rbac", "", Implied(true)), (".machine.features.apidCheckExtKeyUsage", "", Implied(true))]),
    section("pod-security-policy", &["cluster.apiServer.disablePodSecurityPolicy"], &[])
        .since(MultidocNetwork).fields(&[("", "", Obsolete)]),
    section("links", &["machine.network.interfaces"], &[
        "LinkConfig", "LinkAliasConfig", "BondConfig", "BridgeConfig", "VLANConfig", "WireguardConfig", "DummyLinkConfig",
        "DHCPv4Config", "DHCPv6Config", "Layer2VIPConfig", "HCloudVIPConfig",
    ]).since(MultidocNetwork).sharing().rest(machine::interfaces),
    section("resolver", &["machine.network.nameservers", "machine.network.searchDomains", "machine.network.disableSearchDomain"], &["ResolverConfig"])
        .since(MultidocNetwork).sharing().rest(machine::resolver)
        .fields(&[(".machine.network.disableSearchDomain", "searchDomains.disableDefault", Same)]),
    section("hosts", &["machine.network.extraHostEntries"], &["StaticHostConfig"])
        .since(MultidocNetwork).sharing().rest(machine::hosts),
    section("time", &["machine.time"], &["TimeSyncConfig"]).since(MultidocNetwork).rest(machine::time_servers)
        .fields(&[("disabled", "enabled", Inverted), ("bootTimeout", "bootTimeout", Same)]),
    section("mirrors", &["machine.registries.mirrors"], &["RegistryMirrorConfig"])
        .since(MultidocNetwork).sharing().rest(machine::mirrors),
    section("registries", &["machine.registries.config"], &["RegistryAuthConfig", "RegistryTLSConfig"])
        .since(MultidocNetwork).sharing().rest(machine::registries),
    section("kubespan", &["machine.network.kubespan"], &["KubeSpanConfig"]).since(MultidocKubeSpan).fields(&[
        ("enabled", "enabled", Same), ("advertiseKubernetesNetworks", "advertiseKubernetesNetworks", Same),
        ("allowDownPeerBypass", "allowDownPeerBypass", Same), ("harvestExtraEndpoints", "harvestExtraEndpoints", Same),
        ("mtu", "mtu", Same), ("filters", "filters", Same),
    ]),
    section("environment", &["machine.env"], &["EnvironmentConfig"]).since(MultidocKubeSpan).fields(&[("", "variables", Same)]),
    section("install", &["machine.install"], &["UnattendedInstallConfig"]).since(UnattendedInstall).rest(machine::install)
        .fields(&[
            ("image", "installer.image", Same), ("wipe", "provisioning.wipe", Same), ("bootloader", "", Obsolete),
            ("legacyBIOSSupport", "", Implied(false)), ("grubUseUKICmdline", "", Implied(true)),
        ]),
    // Earlier, a document for EPHEMERAL would change how a later release mounts it, with no field to say otherwise.
    section("disk-encryption", &["machine.systemDiskEncryption"], &["VolumeConfig"]).sharing().rest(machine::disk_encryption),
    section("host-dns", &["machine.features.hostDNS"], &["ResolverConfig"]).sharing().fields(&[("", "hostDNS", Same)]),
    section("image-cache", &["machine.features.imageCache"], &["ImageCacheConfig"]).fields(&[("localEnabled", "local.enabled", Same)]),
    section("sysctls", &["machine.sysctls"], &["SysctlConfig"]).fields(&[("", "params", Same)]),
    section("sysfs", &["machine.sysfs"], &["SysfsConfig"]).fields(&[("", "params", Same)]),
    section("kernel-modules", &["machine.kernel"], &["KernelModuleConfig"]).sharing().rest(machine::kernel_modules),
    section("udev", &["machine.udev"], &["UdevRulesConfig"]).fields(&[("rules", "rules", Same)]),
    section("runtime-spec", &["machine.baseRuntimeSpecOverrides"], &["CRIBaseRuntimeSpecConfig"]).fields(&[("", "overrides", Same)]),
    // It has no root, since the files that have no document stay where they are.
    section("files", &[], &["EtcFileConfig", "CRICustomizationConfig"]).sharing().rest(machine::files),
    section("node", &[
        "machine.nodeLabels", "machine.nodeAnnotations", "machine.nodeTaints", "machine.kubelet.nodeIP",
        "machine.kubelet.registerWithFQDN", "machine.kubelet.skipNodeRegistration",
        "cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters",
    ], &["KubeNodeConfig"]).sharing().rest(cluster::node).fields(&[
        (".machine.kubelet.nodeIP.validSubnets", "nodeIP.validSubnets", Same),
        (".machine.kubelet.registerWithFQDN", "registerWithFQDN", Same),
        (".machine.kubelet.skipNodeRegistration", "skipNodeRegistration", Same),
    ]),
    section("kubelet", &["machine.kubelet"], &["KubeletConfig", "KubeCredentialProviderConfig"]).rest(cluster::kubelet).fields(&[
        ("image", "image", Same), ("clusterDNS", "clusterDNS", Same), ("extraArgs", "extraArgs", Same), ("extraConfig", "config", Same),
        ("defaultRuntimeSeccompProfileEnabled", "defaultRuntimeSeccompProfileEnabled", Same),
        ("disableManifestsDirectory", "", Implied(true)),
    ]),
    section("kube-prism", &["machine.features.kubePrism"], &["KubePrismConfig"]).rest(cluster::kube_prism),
    section("talos-api-access", &["machine.features.kubernetesTalosAPIAccess"], &["KubeTalosAPIAccessConfig"])
        .control_plane().rest(cluster::talos_api_access)
        .fields(&[("allowedRoles", "allowedRoles", Same), ("allowedKubernetesNamespaces", "allowedKubernetesNamespaces", Same)]),
    section("pods", &["machine.pods"], &["KubeStaticPodConfig"]).sharing().rest(cluster::pods),
    section("identity", &["cluster.id", "cluster.secret"], &["DiscoveryIdentityConfig"]).secret().sharing()
        .fields(&[(".cluster.id", "clusterID", Same), (".cluster.secret", "clusterSecret", Same)]),
    section("discovery", &["cluster.discovery"], &["DiscoveryServiceConfig"]).sharing().rest(cluster::discovery),
    section("endpoint", &["cluster.clusterName", "cluster.controlPlane.endpoint"], &["KubeClusterConfig"]).sharing()
        .fields(&[(".cluster.clusterName", "clusterName", Same), (".cluster.controlPlane.endpoint", "endpoint", Same)]),
    section("network", &["cluster.network"], &["KubeNetworkConfig", "KubeFlannelCNIConfig"]).rest(cluster::cni)
        .fields(&[("dnsDomain", "dnsDomain", Same), ("podSubnets", "podSubnets", Same), ("serviceSubnets", "serviceSubnets", Same)]),
    section("ca", &["cluster.ca", "cluster.acceptedCAs"], &["KubeAPIServerCAConfig"]).secret().rest(cluster::authority),
    section("aggregator-ca", &["cluster.aggregatorCA"], &["KubeAggregatorCAConfig"]).control_plane().secret()
        .fields(&[("crt", "issuingCA.cert", Pem), ("key", "issuingCA.key", Pem)]),
    section("service-account", &["cluster.serviceAccount"], &["KubeServiceAccountConfig"]).control_plane().secret()
        .rest(cluster::issuer).fields(&[("key", "issuer.privateKey", Pem)]),
    section("etcd-encryption", &["cluster.secretboxEncryptionSecret", "cluster.aescbcEncryptionSecret"], &["KubeEtcdEncryptionConfig"])
        .control_plane().secret().sharing().rest(cluster::etcd_encryption),
    section("admission", &["cluster.apiServer.admissionControl"], &["KubeAdmissionControlConfig"])
        .control_plane().sharing().rest(cluster::admission),
    section("audit", &["cluster.apiServer.auditPolicy"], &["KubeAuditPolicyConfig"]).control_plane().fields(&[("", "configuration", Same)]),
    section("authorizers", &["cluster.apiServer.authorizationConfig"], &["KubeAuthorizerConfig"])
        .control_plane().sharing().rest(cluster::authorizers),
    section("api-server", &["cluster.apiServer", "cluster.controlPlane.localAPIServerPort"], &["KubeAPIServerConfig", "KubeAuthenticationConfig"])
        .control_plane().rest(cluster::api_server).fields(&[
            ("image", "image", Same), ("extraArgs", "extraArgs", Same), ("env", "env", Same), ("resources", "resources", Same),
            ("certSANs", "certExtraSANs", Same), (".cluster.controlPlane.localAPIServerPort", "apiPort", Same),
        ]),
    section("controller-manager", &["cluster.controllerManager", "machine.controlPlane.controllerManager"], &["KubeControllerManagerConfig"])
        .control_plane().fields(&[
            ("image", "image", Same), ("extraArgs", "extraArgs", Same), ("env", "env", Same), ("resources", "resources", Same),
            (".machine.controlPlane.controllerManager.disabled", "enabled", Inverted),
        ]),
    section("scheduler", &["cluster.scheduler", "machine.controlPlane.scheduler"], &["KubeSchedulerConfig"]).control_plane().fields(&[
        ("image", "image", Same), ("extraArgs", "extraArgs", Same), ("env", "env", Same), ("resources", "resources", Same),
        ("config", "config", Same), (".machine.controlPlane.scheduler.disabled", "enabled", Inverted),
    ]),
    // Its document starts kube-proxy with a config file, beside which most arguments are ignored.
    section("proxy", &["cluster.proxy"], &["KubeProxyConfig"]).control_plane().rest(cluster::proxy)
        .fields(&[("disabled", "enabled", Inverted), ("image", "image", Same), ("mode", "mode", Same)]),
    section("core-dns", &["cluster.coreDNS"], &["KubeCoreDNSConfig"]).control_plane()
        .fields(&[("disabled", "enabled", Inverted), ("image", "image", Same)]),
    section("inline-manifests", &["cluster.inlineManifests"], &["KubeInlineManifestConfig"]).sharing().rest(cluster::inline_manifests),
    section("extra-manifests", &["cluster.extraManifests", "cluster.extraManifestHeaders"], &["KubeExternalManifestConfig"])
        .sharing().rest(cluster::extra_manifests),
];
