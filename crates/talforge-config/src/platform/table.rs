//! The platform table. A row says only where it differs from a typical cloud.

use super::Artifact::{Iso, Ova, Pxe, Qcow2, Raw, RawGz, TarGz, Uki, Vhd};
use super::Limit::{AfterBase64, BeforeBase64};
use super::{Arch, Compression, Facts, Mode, Platform, Seed, UserData};
use crate::Capability;

const KIB: usize = 1024;
const AMD64: &[Arch] = &[Arch::Amd64];

const TEXT: UserData =
    UserData { base64: false, ascii_only: false, compression: Compression::Never, limit: None, seed: None };
const BINARY: UserData = UserData { compression: Compression::Gzip, ..TEXT };
const BASE64: UserData = UserData { base64: true, ..BINARY };

const CLOUD: Facts = Facts {
    name: "",
    lower_case_name: None,
    mode: Mode::Cloud,
    names_machines: true,
    mtu: None,
    arches: &Arch::ALL,
    arm64_needs: None,
    secureboot: false,
    needs: None,
    user_data: TEXT,
    rereads_user_data: true,
    artifacts: &[Raw],
    raw_download: "raw.xz",
};

pub(super) fn row(platform: Platform) -> &'static Facts {
    match platform {
        Platform::Metal => &Facts {
            name: "metal",
            mode: Mode::Metal,
            names_machines: false,
            secureboot: true,
            user_data: UserData { seed: Some(Seed::MetalIso), ..BINARY },
            rereads_user_data: false,
            artifacts: &[Iso, Raw, Qcow2, Pxe, Uki],
            raw_download: "raw.zst",
            ..CLOUD
        },
        Platform::Aws => {
            &Facts { name: "aws", user_data: UserData { limit: Some(BeforeBase64(16 * KIB)), ..BINARY }, ..CLOUD }
        }
        Platform::Azure => &Facts {
            name: "azure",
            mtu: Some(1400),
            secureboot: true,
            user_data: UserData { ascii_only: true, limit: Some(BeforeBase64(65_535)), ..BINARY },
            // It is on a CD that Azure takes away once the machine is provisioned.
            rereads_user_data: false,
            artifacts: &[Vhd],
            ..CLOUD
        },
        Platform::Gcp => &Facts {
            name: "gcp",
            user_data: UserData { limit: Some(BeforeBase64(256 * KIB)), ..TEXT },
            artifacts: &[TarGz],
            ..CLOUD
        },
        Platform::DigitalOcean => &Facts {
            name: "digital-ocean",
            arches: AMD64,
            user_data: UserData { limit: Some(BeforeBase64(64 * KIB)), ..TEXT },
            artifacts: &[RawGz],
            ..CLOUD
        },
        Platform::Openstack => &Facts {
            name: "openstack",
            secureboot: true,
            user_data: UserData { limit: Some(AfterBase64(65_535)), seed: Some(Seed::ConfigDrive), ..BINARY },
            artifacts: &[Raw, Qcow2, Iso, Pxe],
            ..CLOUD
        },
        Platform::Vmware => &Facts {
            name: "vmware",
            names_machines: false,
            arm64_needs: Some(Capability::VmwareArm64),
            secureboot: true,
            user_data: UserData { limit: Some(AfterBase64(64 * KIB)), ..BASE64 },
            artifacts: &[Ova, Iso],
            ..CLOUD
        },
        Platform::Nocloud => &Facts {
            name: "nocloud",
            names_machines: false,
            secureboot: true,
            user_data: UserData { seed: Some(Seed::Cidata), ..BINARY },
            artifacts: &[Raw, Qcow2, Iso, Pxe, Uki],
            ..CLOUD
        },
        Platform::Hcloud => &Facts {
            name: "hcloud",
            user_data: UserData {
                compression: Compression::GzipInBase64(Capability::HcloudBase64),
                limit: Some(BeforeBase64(32 * KIB)),
                ..TEXT
            },
            ..CLOUD
        },
        Platform::Oracle => &Facts {
            name: "oracle",
            user_data: UserData { limit: Some(AfterBase64(32_000)), ..BINARY },
            artifacts: &[Qcow2],
            ..CLOUD
        },
        Platform::Scaleway => {
            &Facts { name: "scaleway", artifacts: &[Raw, Qcow2, Iso], raw_download: "raw.zst", ..CLOUD }
        }
        Platform::Vultr => &Facts { name: "vultr", arches: AMD64, artifacts: &[Iso, Pxe], ..CLOUD },
        Platform::Upcloud => &Facts { name: "upcloud", arches: AMD64, ..CLOUD },
        Platform::Akamai => &Facts {
            name: "akamai",
            arches: AMD64,
            needs: Some(Capability::PlatformAkamai),
            user_data: UserData { limit: Some(BeforeBase64(16 * KIB)), ..BASE64 },
            artifacts: &[RawGz],
            ..CLOUD
        },
        Platform::EquinixMetal => &Facts {
            name: "equinixMetal",
            lower_case_name: Some("packet"),
            mode: Mode::Metal,
            artifacts: &[Pxe],
            ..CLOUD
        },
        Platform::Exoscale => &Facts { name: "exoscale", artifacts: &[Qcow2], ..CLOUD },
        Platform::Opennebula => &Facts {
            name: "opennebula",
            names_machines: false,
            secureboot: true,
            needs: Some(Capability::PlatformOpennebula),
            user_data: BASE64,
            artifacts: &[Raw, Qcow2, Iso],
            raw_download: "raw.zst",
            ..CLOUD
        },
        Platform::Cloudstack => &Facts {
            name: "cloudstack",
            secureboot: true,
            needs: Some(Capability::PlatformCloudstack),
            user_data: UserData { limit: Some(AfterBase64(32 * KIB)), ..BASE64 },
            artifacts: &[RawGz],
            ..CLOUD
        },
        Platform::Alibabacloud => &Facts {
            name: "alibabacloud",
            needs: Some(Capability::PlatformAlibabacloud),
            user_data: UserData { compression: Compression::Never, limit: Some(BeforeBase64(32 * KIB)), ..BASE64 },
            artifacts: &[Qcow2],
            ..CLOUD
        },
    }
}
