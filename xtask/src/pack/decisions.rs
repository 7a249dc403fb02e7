//! What the syntax of Talos's source does not tell, and so had to be decided. Types are named `package.Type`.

use talforge_config::{Capability, LEGACY, Version};

/// What a change to a document of this kind may do to a running node, as a pack spells it.
///
/// - `cuts-off`: the node may be out of reach afterwards, so the change goes in try mode. If in doubt, choose this.
/// - `manifests`: a control plane makes other bootstrap manifests afterwards, so they are synced.
/// - `restarts`: the kubelet or a control plane component may restart, so gates and windows hold the change back.
///
/// There is no default: the extraction stops at a kind that is missing here.
#[rustfmt::skip]
pub fn effect(kind: &str, release: &Version) -> Option<&'static str> {
    Some(match kind {
        // It can do anything, so `talforge-config` asks which of its fields changed.
        LEGACY => "cuts-off,manifests",

        "KubeSpanConfig" if release.has(Capability::FlannelFollowsKubeSpan) => "cuts-off,manifests",

        "BGPInstanceConfig" | "BlackholeRouteConfig" | "BondConfig" | "BridgeConfig" | "DHCPv4Config" | "DHCPv6Config"
        | "DummyLinkConfig" | "EthernetConfig" | "HCloudVIPConfig" | "KubeSpanConfig" | "KubeSpanEndpointsConfig"
        | "Layer2VIPConfig" | "LinkAliasConfig" | "LinkConfig" | "NetworkDefaultActionConfig" | "NetworkRuleConfig"
        | "PCIDriverRebindConfig" | "ResolverConfig" | "RoutingRuleConfig" | "SideroLinkConfig" | "StaticHostConfig"
        | "VLANConfig" | "VRFConfig" | "VethConfig" | "WireguardConfig" => "cuts-off",

        "KubeClusterConfig" | "KubeNetworkConfig" | "KubePrismConfig" => "manifests,restarts",

        "KubeCoreDNSConfig" | "KubeExternalManifestConfig" | "KubeFlannelCNIConfig" | "KubeInlineManifestConfig"
        | "KubeProxyConfig" | "KubeTalosAPIAccessConfig" => "manifests",

        "CRIBaseRuntimeSpecConfig" | "CRICustomizationConfig" | "HostnameConfig" | "KubeAPIServerCAConfig"
        | "KubeAPIServerConfig" | "KubeAdmissionControlConfig" | "KubeAggregatorCAConfig" | "KubeAuditPolicyConfig"
        | "KubeAuthenticationConfig" | "KubeAuthorizerConfig" | "KubeControllerManagerConfig"
        | "KubeCredentialProviderConfig" | "KubeEtcdEncryptionConfig" | "KubeNodeConfig" | "KubeSchedulerConfig"
        | "KubeServiceAccountConfig" | "KubeletConfig" => "restarts",

        "ContainerConfig" | "DiscoveryIdentityConfig" | "DiscoveryServiceConfig" | "EnvironmentConfig" | "EtcFileConfig"
        | "EventSinkConfig" | "ExistingVolumeConfig" | "ExtensionServiceConfig" | "ExternalVolumeConfig"
        | "FilesystemScrubConfig" | "FilesystemTrimConfig" | "HTTPProbeConfig" | "ImageCacheConfig"
        | "ImageVerificationConfig" | "KernelModuleConfig" | "KmsgLogConfig" | "KubeStaticPodConfig"
        | "LVMLogicalVolumeConfig" | "LVMVolumeGroupConfig" | "OOMConfig" | "RAIDArrayConfig" | "RawVolumeConfig"
        | "RegistryAuthConfig" | "RegistryMirrorConfig" | "RegistryTLSConfig" | "SecurityProfileConfig"
        | "SwapVolumeConfig" | "SysctlConfig" | "SysfsConfig" | "TCPProbeConfig" | "TimeSyncConfig"
        | "TrustedRootsConfig" | "UdevRulesConfig" | "UnattendedInstallConfig" | "UserVolumeConfig" | "VolumeConfig"
        | "WatchdogTimerConfig" | "ZswapConfig" => "none",

        _ => return None,
    })
}

/// Types that talforge reads, merges and prints with a codec of its own, and that codec's name in a pack.
pub fn codec(name: &str) -> Option<&'static str> {
    Some(match name {
        "block.ByteSize" => "byte-size",
        "block.Size" => "size",
        "cel.Expression" => "cel",
        "meta.Addr" => "address",
        "meta.AddrPort" => "address-port",
        "meta.Prefix" => "prefix",
        "meta.Args" | "v1alpha1.Args" => "args",
        "meta.URL" => "url",
        "meta.Unstructured" | "v1alpha1.Unstructured" => "free-form",
        "nethelpers.HardwareAddr" => "mac",
        "netip.Addr" | "network.Addr" => "frozen-address",
        "netip.AddrPort" | "network.AddrPort" => "frozen-address-port",
        "netip.Prefix" | "network.Prefix" => "frozen-prefix",
        "network.PortRange" => "port-range",
        "runtime.EtcFileMode" | "v1alpha1.FileMode" => "file-mode",
        "time.Duration" => "duration",
        "v1alpha1.Base64Bytes" => "base64",
        "v1alpha1.DiskSize" => "disk-size",
        "v1alpha1.Endpoint" => "endpoint",
        "v1alpha1.InstallDiskSizeMatcher" => "size-condition",
        _ => return None,
    })
}

/// A type inside a codec's type that has hooks of its own.
pub fn part(name: &str) -> Option<&'static str> {
    [("Args", "ArgValue"), ("Size", "PercentageSize")]
        .into_iter()
        .find(|(whole, _)| *whole == name)
        .map(|(_, part)| part)
}

/// Lists that do more than append, and the rule's name in a pack.
pub fn list_rule(name: &str) -> Option<&'static str> {
    Some(match name {
        "extensions.ConfigFileList" => "merge-by=mountPath",
        "network.SearchDomainList" => "print-empty",
        "security.ImageVerificationRules" => "replace-by=image",
        "v1alpha1.AdmissionPluginConfigList" => "merge-by=name",
        "v1alpha1.ClusterInlineManifests" => "trim-contents",
        "v1alpha1.NetworkDeviceList" => "merge-devices",
        "v1alpha1.VlanList" => "merge-by=vlanId",
        _ => return None,
    })
}

/// Types from other modules, or with hand-written names: the lines that follow the type's name in a pack.
pub fn definition(name: &str) -> Option<(&'static str, &'static str)> {
    Some(match name {
        "x509.PEMEncodedCertificateAndKey" => ("struct", " indivisible\n  crt base64\n  key base64-key secret"),
        "x509.PEMEncodedCertificate" => ("struct", " indivisible\n  crt base64"),
        "x509.PEMEncodedKey" => ("struct", " indivisible\n  key base64-key secret"),
        "specs.Mount" => ("struct", "\n  destination string\n  type string\n  source string\n  options []string"),
        "nethelpers.FailOverMAC" => ("enum", " numbered exact zero=none none active follow"),
        "v1alpha1.InstallDiskType" => ("enum", " zero=unknown ssd hdd nvme sd"),
        _ => return None,
    })
}

/// Whether a field holds a secret: all that Talos redacts, and the headers that people put tokens in.
pub fn is_secret(owner: &str, field: &str) -> bool {
    const ANYWHERE: [&str; 15] = [
        "aescbcEncryptionSecret",
        "apiToken",
        "auth",
        "clusterSecret",
        "extraManifestHeaders",
        "headers",
        "identityToken",
        "passphrase",
        "password",
        "presharedKey",
        "privateKey",
        "secret",
        "secretboxEncryptionSecret",
        "token",
        "uniqueToken",
    ];
    ANYWHERE.contains(&field) || (owner, field) == ("meta.CertificateAndKey", "key")
}

/// Go fields that Talos redacts and that need no mark here: the keys in `definition`, the token in a URL, which is
/// masked by value, and a public certificate.
pub const REDACTED_ELSEWHERE: [&str; 3] = ["Key", "RawQuery", "TLSCA"];
