//! How a config change reaches a running machine, and what follows from it. What it may break is in the hazards table.

use super::{Pair, differ};
use crate::{Capability, Version};

/// Documents with which a machine cannot cut itself off. Any other kind goes in try mode, known or not.
#[rustfmt::skip]
const HARMLESS_KINDS: &[&str] = &[
    "CRIBaseRuntimeSpecConfig", "CRICustomizationConfig", "ContainerConfig", "DiscoveryIdentityConfig",
    "DiscoveryServiceConfig", "EnvironmentConfig", "EtcFileConfig", "EventSinkConfig", "ExistingVolumeConfig",
    "ExtensionServiceConfig", "ExternalVolumeConfig", "FilesystemScrubConfig", "FilesystemTrimConfig",
    "HTTPProbeConfig", "HostnameConfig", "ImageCacheConfig", "ImageVerificationConfig", "KernelModuleConfig",
    "KmsgLogConfig", "KubeAPIServerCAConfig", "KubeAPIServerConfig", "KubeAdmissionControlConfig",
    "KubeAggregatorCAConfig", "KubeAuditPolicyConfig", "KubeAuthenticationConfig", "KubeAuthorizerConfig",
    "KubeClusterConfig", "KubeControllerManagerConfig", "KubeCoreDNSConfig", "KubeCredentialProviderConfig",
    "KubeEtcdEncryptionConfig", "KubeExternalManifestConfig", "KubeFlannelCNIConfig", "KubeInlineManifestConfig",
    "KubeNetworkConfig", "KubeNodeConfig", "KubePrismConfig", "KubeProxyConfig", "KubeSchedulerConfig",
    "KubeServiceAccountConfig", "KubeStaticPodConfig", "KubeTalosAPIAccessConfig", "KubeletConfig",
    "LVMLogicalVolumeConfig", "LVMVolumeGroupConfig", "OOMConfig", "RAIDArrayConfig", "RawVolumeConfig",
    "RegistryAuthConfig", "RegistryMirrorConfig", "RegistryTLSConfig", "SecurityProfileConfig", "SwapVolumeConfig",
    "SysctlConfig", "SysfsConfig", "TCPProbeConfig", "TimeSyncConfig", "TrustedRootsConfig", "UdevRulesConfig",
    "UnattendedInstallConfig", "UserVolumeConfig", "VolumeConfig", "WatchdogTimerConfig", "ZswapConfig",
];

/// What the bootstrap manifests are made from. kube-proxy and flannel hold KubePrism's port, or else the endpoint.
const MANIFEST_PATHS: &[&str] = &[
    "cluster.apiServer.disablePodSecurityPolicy",
    "cluster.controlPlane.endpoint",
    "cluster.coreDNS",
    "cluster.externalCloudProvider",
    "cluster.extraManifestHeaders",
    "cluster.extraManifests",
    "cluster.inlineManifests",
    "cluster.network",
    "cluster.proxy",
    "cluster.token",
    "machine.features.kubePrism",
    "machine.features.kubernetesTalosAPIAccess",
];
const MANIFEST_KINDS: &[&str] = &[
    "KubeClusterConfig",
    "KubeCoreDNSConfig",
    "KubeExternalManifestConfig",
    "KubeFlannelCNIConfig",
    "KubeInlineManifestConfig",
    "KubeNetworkConfig",
    "KubePrismConfig",
    "KubeProxyConfig",
    "KubeTalosAPIAccessConfig",
];

impl Pair<'_> {
    /// Whether the machine may be out of reach afterwards.
    pub fn may_cut_off(self) -> bool {
        !self.changed_keys("machine.network", &["hostname"]).is_empty()
            || self.changed_kinds().iter().any(|kind| !HARMLESS_KINDS.contains(kind))
    }

    /// Whether a control plane of this release makes other manifests afterwards. Talos never updates those that exist.
    pub fn touches_manifests(self, release: &Version) -> bool {
        let (mut paths, mut kinds) = (MANIFEST_PATHS.to_vec(), MANIFEST_KINDS.to_vec());
        if release.has(Capability::FlannelFollowsKubeSpan) {
            paths.push("machine.network.kubespan");
            kinds.push("KubeSpanConfig");
        }
        // Until then, CoreDNS reached the host's resolver through a Service.
        if !release.has(Capability::HostDnsForwarding) {
            paths.push("machine.features.hostDNS");
        }
        paths.iter().any(|path| self.differ_at(path)) || self.changed_kinds().iter().any(|kind| kinds.contains(kind))
    }

    /// A sentence for each install setting that an installed machine accepts and does not act on.
    pub fn deferred_install_settings(self) -> Vec<String> {
        let install = self.changed_keys("machine.install", &["image", "disk", "diskSelector", "wipe"]);
        let mut remarks: Vec<_> = install.iter().map(|key| format!("{key} waits for the next upgrade")).collect();
        let [old, new] =
            [self.old, self.new].map(|config| config.view("UnattendedInstallConfig", "").get("provisioning"));
        if self.differ_at("machine.install.disk") || self.differ_at("machine.install.diskSelector") || differ(old, new)
        {
            remarks.push("the install disk counts only when Talos is installed anew".to_owned());
        }
        remarks
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::{LEGACY, Pack};

    use super::HARMLESS_KINDS;

    #[rustfmt::skip]
    const TRIED_KINDS: &[&str] = &[
        "BGPInstanceConfig", "BlackholeRouteConfig", "BondConfig", "BridgeConfig", "DHCPv4Config", "DHCPv6Config",
        "DummyLinkConfig", "EthernetConfig", "HCloudVIPConfig", "KubeSpanConfig", "KubeSpanEndpointsConfig",
        "Layer2VIPConfig", "LinkAliasConfig", "LinkConfig", "NetworkDefaultActionConfig", "NetworkRuleConfig",
        "PCIDriverRebindConfig", "ResolverConfig", "RoutingRuleConfig", "SideroLinkConfig", "StaticHostConfig",
        "VLANConfig", "VRFConfig", "VethConfig", "WireguardConfig",
    ];

    #[test]
    fn every_kind_of_every_pack_is_classified_once() {
        let known: BTreeSet<_> = Pack::all().flat_map(Pack::kinds).map(|kind| kind.name).collect();
        let mut classified = [HARMLESS_KINDS, TRIED_KINDS, &[LEGACY]].concat();
        classified.sort_unstable();
        assert_eq!(Vec::from_iter(known), classified);
    }
}
