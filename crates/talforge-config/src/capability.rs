//! The one table in which Talos versions are compared.
//!
//! Other code asks for a behaviour by name, so that it says why a version matters, and a new release is fitted in one
//! place. A `layout` capability is asked of a config's contract, and a `release` capability of the Talos that reads it.
//! Each number is the first minor of Talos 1 that has the capability; none is ever lost again. Where one came
//! in the middle of that minor, the row also names the release.

use crate::{Contract, Version};

macro_rules! capabilities {
    (
        layout { $($layout:ident = $layout_minor:literal, $name:literal, $summary:literal;)* }
        release { $($(#[doc = $doc:literal])+ $release:ident = $release_minor:literal $(from $first:literal)?;)* }
    ) => {
        /// A named question about a contract or a release.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Capability {
            $(#[doc = $summary] $layout,)*
            $($(#[doc = $doc])+ $release,)*
        }

        impl Capability {
            /// The capabilities of contracts, which guards and templates may name: each with its name and meaning.
            pub const NAMED: &[(Self, &str, &str)] = &[$((Self::$layout, $name, $summary)),*];

            /// The first minor that has it.
            pub const fn since(self) -> Contract {
                Contract::v1(match self {
                    $(Self::$layout => $layout_minor,)*
                    $(Self::$release => $release_minor,)*
                })
            }

            /// The first release that has it, unless all of its first minor do.
            pub(crate) fn first_release(self) -> Option<Version> {
                match self {
                    $($(Self::$release => $first.parse().ok(),)?)*
                    _ => None,
                }
            }
        }
    };
}

capabilities! {
    layout {
        Multidoc = 5, "multidoc", "a config may have several documents";
        DiskQuota = 5, "disk-quota", "disk quotas are on";
        KubePrism = 6, "kube-prism", "KubePrism is on";
        HostDns = 7, "host-dns", "the host DNS resolver is on";
        RsaServiceAccount = 7, "rsa-service-account", "new secrets get an RSA service account key";
        HostDnsForwarding = 8, "host-dns-forwarding", "CoreDNS forwards to the host DNS resolver";
        WorkerClusterName = 8, "worker-cluster-name", "workers know the cluster's name";
        LoadBalancerExclusion = 8, "load-balancer-exclusion", "control planes are kept out of external load balancers";
        MultidocNetwork = 12, "multidoc-network", "the hostname, links and registries are documents";
        UkiCmdline = 12, "uki-cmdline", "GRUB takes its kernel arguments from the image";
        ImplicitFeatures = 12, "implicit-features", "RBAC and other old features are no longer written out";
        NoEmptyNetwork = 13, "no-empty-network", "the base has no empty machine.network";
        MultidocKubeSpan = 13, "multidoc-kubespan", "KubeSpan and environment variables are documents";
        MultidocKubernetes = 14, "multidoc-kubernetes", "Kubernetes and discovery settings are documents";
        UnattendedInstall = 14, "unattended-install", "the install disk and image are a document";
    }
    release {
        /// A free-form null on the left of a merge is overwritten, and an absent value replaces nothing.
        MergeOverNull = 6;
        /// The maintenance certificate has a common name.
        MaintenanceName = 5;
        /// The API reports an etcd member's status and etcd's alarms.
        EtcdStatus = 4;
        /// The default etcd is 3.6, and no longer 3.5.
        Etcd36 = 11;
        /// The default etcd is 3.7. It gets flags that 3.5 lacks, in place of those that 3.7 has dropped.
        Etcd37 = 14;
        /// The Talos CA changes without a reboot.
        LiveMachineCa = 7;
        /// The CRI is restarted when its settings change, registry logins among them.
        LiveCriConfig = 14;
        /// The kubelet's container has /var/mnt.
        KubeletSeesUserVolumes = 10;
        /// What is mounted under /var/mnt in the kubelet's container does not spread to the host.
        KubeletKeepsItsMounts = 13 from "v1.13.3";
        /// Flannel takes its MTU from KubeSpan.
        FlannelFollowsKubeSpan = 14;
        /// The API pulls images on request.
        ImagePull = 5;
        /// An upgrade keeps the machine's data without being asked to.
        UpgradeKeepsData = 8;
        /// Disks and the system disk are resources.
        BlockResources = 8;
        /// The install's diskSelector becomes an expression, in which an NVMe disk is an ssd too.
        DiskExpression = 9;
        /// Wiping the system disk also wipes every disk that holds a system volume.
        WipesVolumeDisks = 10;
        /// ETCD, KUBELET, CRI and LOG can be partitions of their own.
        DedicatedVolumes = 14;
        /// The image cache and the order of node addresses change without a reboot.
        LiveImageCache = 9;
        /// The saved config and the booted version are resources, and a configured machine insists on v1alpha1.
        PersistentConfig = 10;
        /// The config resource's YAML form is a string that holds the config.
        WrappedConfigResource = 12;
        /// The image and lifecycle services: an upgrade only writes the disk.
        LifecycleService = 13;
        /// Maintenance mode is the ordinary API with a reader's rights.
        OrdinaryMaintenance = 13;
        /// An apply never reboots and never says that a reboot is needed.
        ApplyNeverReboots = 14;
        /// The boot id and the schematic are resources, and static pods are made from `final-` configs.
        BootResources = 14;
        /// Talos runs on Akamai.
        PlatformAkamai = 7;
        /// Talos runs on OpenNebula.
        PlatformOpennebula = 7;
        /// Talos runs on CloudStack.
        PlatformCloudstack = 8 from "v1.8.0-alpha.2";
        /// Talos runs on Alibaba Cloud.
        PlatformAlibabacloud = 14 from "v1.14.0-beta.2";
        /// Talos runs on VMware's arm64 machines.
        VmwareArm64 = 11;
        /// There are unified kernel images, and so SecureBoot.
        Uki = 5;
        /// A board's support comes as an overlay.
        Overlays = 7;
        /// An image can hold a config.
        EmbeddedConfig = 12;
        /// A schematic's `bootloader` counts for the ISO, as it does for disk images.
        IsoBootloader = 12;
        /// The URL of a config may hold `${code}`.
        UrlCode = 4;
        /// Hetzner Cloud's user data may be base64.
        HcloudBase64 = 8 from "v1.8.2";
        /// On VMware, Talos reads its hostname and network from guestinfo.
        VmwareMetadata = 4;
        /// A nocloud network config may stand under a `network` key.
        NocloudNetworkKey = 8 from "v1.8.1";
        /// A node can join SideroLink by its config, and not only by kernel arguments.
        SiderolinkDocuments = 5;
        /// The base no longer says `install.bootloader: true`, whatever the contract.
        ImplicitBootloader = 5;
        /// `$patch: delete`.
        PatchDelete = 8;
        /// A volume's sizes can be patched.
        MergeableSizes = 9;
        /// A volume's size may be negative, to leave that much free.
        NegativeSizes = 13;
        /// KubeSpan is a document.
        KubeSpanDocument = 13;
        /// A patch argument with no space in it is a file's name, even without `@`.
        BarePatchFileName = 12;
        /// go-yaml v4: a leading newline is kept, `<<` and blank text are quoted, `-0` is a float.
        YamlV4 = 12;
        /// An empty document in a file is skipped.
        SkipsNullDocuments = 12;
        /// A zero behind a pointer overwrites.
        PointerZeroOverwrites = 12;
        /// Deletes reach inlined structs and free-form keys, and select list items by any text form.
        DeepDelete = 12;
        /// Fractions are no integers, 0 is a duration, and a leading newline gets no indent digit.
        YamlV4Rc4 = 13;
        /// Dates are no strings, YAML 1.1 lookalikes get single quotes, and a colon ends a key in a flow list.
        YamlV4Rc6 = 14;
        /// A document may repeat within a patch, and conflicts are checked only in the result.
        RepeatedPatchDocuments = 14;
        /// Unknown keys are looked for behind aliases, and null items are refused.
        StrictDecoding = 14;
        /// The default installer comes from the Image Factory.
        FactoryInstaller = 14;
    }
}

impl Capability {
    /// The one of [`Self::NAMED`] that a guard or a template means.
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(_, known, _)| *known == name).map(|&(capability, ..)| capability)
    }

    /// What users may write, for suggestions after a slip.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::NAMED.iter().map(|&(_, name, _)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capability_can_come_in_the_middle_of_a_minor() {
        for (capability, last_without, first_with) in [
            (Capability::HcloudBase64, "v1.8.1", "v1.8.2"),
            (Capability::NocloudNetworkKey, "v1.8.0", "v1.8.1"),
            (Capability::PlatformCloudstack, "v1.8.0-alpha.1", "v1.8.0-alpha.2"),
            (Capability::PlatformAlibabacloud, "v1.14.0-beta.1", "v1.14.0-rc.1"),
        ] {
            let has = |release: &str| release.parse::<Version>().unwrap().has(capability);
            assert!(!has(last_without) && has(first_with), "{capability:?}");
        }
    }
}
