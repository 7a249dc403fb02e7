//! How a pulled file gets into its provider, and where Cluster API wants the result.
//!
//! Every command is checked against the source that docs/image-pipelines.md names for it. Add none that is not.

use std::path::Path;

use serde::Serialize;
use talforge_config::{Arch, Platform};

use crate::{Asset, Image};

/// Advice for the user. talforge runs none of it and holds no provider's credentials.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// Shell commands. Variables in capitals are the user's to set.
    pub import: Vec<String>,
    /// The kind and field that take the imported image, where talforge knows of a provider.
    pub cluster_api: Option<&'static str>,
    /// What the commands need, or leave to be done.
    pub notes: Vec<&'static str>,
}

// `{name}`, `{file}`, `{format}` and the other words of that form are filled in by `Handover::of`. Other braces are the
// command's own.
const AWS: &[&str] = &[
    r#"aws s3 cp {file} "s3://$BUCKET/{name}.raw""#,
    r#"TASK=$(aws ec2 import-snapshot --disk-container "Format=raw,UserBucket={S3Bucket=$BUCKET,S3Key={name}.raw}" --query ImportTaskId --output text)"#,
    // The tool's own waiter gives up after ten minutes, and an import often takes longer.
    r#"while STATUS=$(aws ec2 describe-import-snapshot-tasks --import-task-ids "$TASK" --query 'ImportSnapshotTasks[0].SnapshotTaskDetail.Status' --output text); [ "$STATUS" = pending ] || [ "$STATUS" = active ]; do sleep 15; done"#,
    r#"[ "$STATUS" = completed ] || { aws ec2 describe-import-snapshot-tasks --import-task-ids "$TASK" >&2; false; }"#,
    r#"SNAPSHOT=$(aws ec2 describe-import-snapshot-tasks --import-task-ids "$TASK" --query 'ImportSnapshotTasks[0].SnapshotTaskDetail.SnapshotId' --output text)"#,
    r#"aws ec2 register-image --name {name} --architecture {aws arch} --virtualization-type hvm --ena-support --boot-mode uefi-preferred --imds-support v2.0 --root-device-name /dev/xvda --block-device-mappings "DeviceName=/dev/xvda,Ebs={SnapshotId=$SNAPSHOT,VolumeSize=20,VolumeType=gp3,DeleteOnTermination=true}""#,
];
const AZURE_UPLOAD: &str = r#"az storage blob upload --account-name "$ACCOUNT" --container-name "$CONTAINER" --type page --name {name}.vhd --file {file}"#;
const AZURE: &[&str] = &[
    AZURE_UPLOAD,
    r#"az image create --resource-group "$GROUP" --name {name} --os-type linux --hyper-v-generation V2 --source "https://$ACCOUNT.blob.core.windows.net/$CONTAINER/{name}.vhd""#,
];
/// A managed image cannot be for arm64. Left alone, the tool marks a definition for Trusted Launch.
const AZURE_GALLERY: &[&str] = &[
    AZURE_UPLOAD,
    r#"az sig image-definition create --resource-group "$GROUP" --gallery-name "$GALLERY" --gallery-image-definition {name} --publisher talos --offer talos --sku {name} --os-type linux --hyper-v-generation V2 --architecture Arm64 --features SecurityType=Standard"#,
    r#"az sig image-version create --resource-group "$GROUP" --gallery-name "$GALLERY" --gallery-image-definition {name} --gallery-image-version 1.0.0 --os-vhd-storage-account "$ACCOUNT" --os-vhd-uri "https://$ACCOUNT.blob.core.windows.net/$CONTAINER/{name}.vhd""#,
];
const GCP: &[&str] = &[
    r#"gcloud storage cp {file} "gs://$BUCKET/{name}.tar.gz""#,
    r#"gcloud compute images create {name} --source-uri "gs://$BUCKET/{name}.tar.gz" --architecture {gcp arch} --guest-os-features VIRTIO_SCSI_MULTIQUEUE,UEFI_COMPATIBLE,GVNIC"#,
];
const DIGITAL_OCEAN: &[&str] = &[
    r#"s3cmd put --acl-public {file} "s3://$SPACE/{name}.raw.gz""#,
    r#"doctl compute image create {name} --region "$REGION" --image-url "https://$SPACE.$REGION.digitaloceanspaces.com/{name}.raw.gz""#,
];
const OPENSTACK: &[&str] =
    &["openstack image create --disk-format {format} --container-format bare --file {file} {name}"];
const VMWARE: &[&str] = &[
    r#"govc library.import -n {name} "$LIBRARY" {file}"#,
    r#"govc library.deploy "/$LIBRARY/{name}" {name}"#,
    "govc vm.markastemplate {name}",
];
const PROXMOX: &[&str] = &[
    r#"qm create "$VMID" --name {name} --cpu host --memory 2048 --net0 virtio,bridge=vmbr0{proxmox firmware}"#,
    r#"qm importdisk "$VMID" {file} "$STORAGE""#,
    r#"qm set "$VMID" --virtio0 "$(qm config "$VMID" | sed -n 's/^unused0: //p')" --boot order=virtio0"#,
    r#"qm template "$VMID""#,
];
/// With no keys enrolled, a SecureBoot image enrols its own.
const PROXMOX_UEFI: &str = r#" --machine q35 --bios ovmf --efidisk0 "$STORAGE:1,efitype=4m,pre-enrolled-keys=0" --tpmstate0 "$STORAGE:1,version=v2.0""#;
/// `:?` makes the shell stop if the variable is unset.
const WRITE_TO_DEVICE: &[&str] = &[r#"dd if={file} of="${DEVICE:?the disk to overwrite}" bs=4M conv=fsync"#];
const HCLOUD: &[&str] = &[
    "hcloud-upload-image upload --image-path {file} --architecture {hcloud arch} --description {name} --labels caph-image-name={name}",
];
/// Imported as it is, the qcow2 does not boot.
const ORACLE: &[&str] = &[
    "VMDK=$(mktemp)",
    r#"qemu-img convert -f qcow2 -O vmdk -o subformat=streamOptimized {file} "$VMDK""#,
    r#"oci os object put --namespace "$NAMESPACE" --bucket-name "$BUCKET" --name {name}.vmdk --file "$VMDK""#,
    r#"rm "$VMDK""#,
    r#"oci compute image import from-object --compartment-id "$COMPARTMENT" --namespace "$NAMESPACE" --bucket-name "$BUCKET" --name {name}.vmdk --source-image-type VMDK --launch-mode PARAVIRTUALIZED --display-name {name}"#,
];
const AKAMAI: &[&str] = &[r#"linode-cli image-upload --region "$REGION" --label {name} --cloud-init {file}"#];
const UPCLOUD: &[&str] = &[r#"upctl storage import --source-location {file} --title {name} --zone "$ZONE""#];
const OPENNEBULA: &[&str] =
    &[r#"oneimage create --datastore "$DATASTORE" --name {name} --format {format} --path {file}"#];
const SCALEWAY: &[&str] = &[
    r#"aws s3 cp {file} "s3://$BUCKET/{name}.qcow2" --endpoint-url "https://s3.$REGION.scw.cloud""#,
    r#"scw block snapshot import-from-object-storage bucket="$BUCKET" key={name}.qcow2 name={name} zone="$ZONE""#,
];
const VULTR: &[&str] = &[r#"vultr-cli iso create --url "${URL:?where the file is served}""#];
const EXOSCALE: &[&str] = &[
    r#"exo compute instance-template register {name} "${URL:?where the file is served}" "$(md5sum < {file} | cut -c1-32)" --zone "$ZONE" --boot-mode uefi --disable-password --disable-ssh-key"#,
];
const CLOUDSTACK: &[&str] = &[
    r#"cmk register template name={name} displaytext={name} format=RAW hypervisor=KVM{cloudstack arch} zoneid="$ZONE" ostypeid="$OS_TYPE" url="${URL:?where the file is served}""#,
];
const ALIBABA: &[&str] = &[
    r#"aliyun oss cp {file} "oss://$BUCKET/{name}.qcow2""#,
    r#"aliyun ecs ImportImage --RegionId "$REGION" --ImageName {name} --Architecture {aws arch} --BootMode {firmware} --DiskDeviceMapping.1.OSSBucket "$BUCKET" --DiskDeviceMapping.1.OSSObject {name}.qcow2"#,
];

impl Handover {
    pub(crate) fn of(image: &Image, asset: Asset, path: &Path) -> Self {
        let (commands, cluster_api) = steps(image, asset);
        // Google's rule for names is the strictest: lower case, digits and dashes.
        let name = image.name().to_ascii_lowercase().replace(|other: char| !other.is_ascii_alphanumeric(), "-");
        let (aws, hcloud, cloudstack) =
            if image.arch == Arch::Arm64 { ("arm64", "arm", " arch=aarch64") } else { ("x86_64", "x86", "") };
        let (firmware, proxmox) = if image.needs_uefi() { ("UEFI", PROXMOX_UEFI) } else { ("BIOS", "") };
        let fill = |command: &&str| {
            command
                .replace("{name}", &name)
                .replace("{format}", asset.name())
                .replace("{aws arch}", aws)
                .replace("{gcp arch}", &aws.to_ascii_uppercase())
                .replace("{hcloud arch}", hcloud)
                .replace("{cloudstack arch}", cloudstack)
                .replace("{firmware}", firmware)
                .replace("{proxmox firmware}", proxmox)
                .replace("{file}", &shell_word(path))
        };
        Self { import: commands.iter().map(fill).collect(), cluster_api, notes: notes(image, commands) }
    }
}

/// The first arm that fits wins, so the exceptions by asset stand above the platforms' usual commands.
fn steps(image: &Image, asset: Asset) -> (&'static [&'static str], Option<&'static str>) {
    use Asset::{Iso, Qcow2, Raw};
    // Metal3 hands over user data on a config drive, which Talos reads only on openstack.
    let openstack = "OpenStackMachineTemplate: image.id; Metal3MachineTemplate: image.url, image.checksum, \
                     image.checksumType and image.diskFormat (image.format before v1beta2)";
    match (image.platform, asset) {
        (_, Asset::Kernel | Asset::Initramfs | Asset::Cmdline | Asset::Uki | Asset::Installer) => (&[], None),
        (Platform::Metal, Qcow2) => (&[], None),
        (Platform::Metal, _) => (WRITE_TO_DEVICE, None),
        (Platform::Aws, _) => {
            (AWS, Some("AWSMachineTemplate: ami.id, with cloudInit.insecureSkipSecretsManager: true"))
        }
        // A managed image has no Trusted Launch, and the tool cannot make a gallery image trust a certificate.
        (Platform::Azure, _) if image.secureboot => {
            (&[AZURE_UPLOAD], Some("AzureMachineTemplate: image.computeGallery"))
        }
        (Platform::Azure, _) if image.arch == Arch::Arm64 => {
            (AZURE_GALLERY, Some("AzureMachineTemplate: image.computeGallery"))
        }
        (Platform::Azure, _) => (AZURE, Some("AzureMachineTemplate: image.id")),
        (Platform::Gcp, _) => (GCP, Some("GCPMachineTemplate: image")),
        (Platform::DigitalOcean, _) => (DIGITAL_OCEAN, Some("DOMachineTemplate: image")),
        (Platform::Openstack, Raw | Qcow2) => (OPENSTACK, Some(openstack)),
        (Platform::Openstack, _) => (OPENSTACK, Some("OpenStackMachineTemplate: image.id")),
        (Platform::Vultr, _) => (VULTR, None),
        (_, Iso) | (Platform::EquinixMetal, _) | (Platform::Scaleway, Raw) => (&[], None),
        (Platform::Vmware, _) => (VMWARE, Some("VSphereMachineTemplate: template")),
        (Platform::Nocloud, _) if image.arch == Arch::Arm64 => (&[], None),
        (Platform::Nocloud, _) => (PROXMOX, Some("ProxmoxMachineTemplate: templateID")),
        (Platform::Hcloud, _) => (HCLOUD, Some("HCloudMachineTemplate: imageName")),
        (Platform::Oracle, _) => (ORACLE, Some("OCIMachineTemplate: imageId")),
        (Platform::Akamai, _) => (AKAMAI, Some("LinodeMachineTemplate: image")),
        (Platform::Cloudstack, _) => (CLOUDSTACK, Some("CloudStackMachineTemplate: template.name")),
        (Platform::Upcloud, _) => (UPCLOUD, None),
        (Platform::Opennebula, _) => (OPENNEBULA, None),
        (Platform::Scaleway, _) => (SCALEWAY, None),
        (Platform::Exoscale, _) => (EXOSCALE, None),
        (Platform::Alibabacloud, _) => (ALIBABA, None),
    }
}

fn notes(image: &Image, commands: &[&str]) -> Vec<&'static str> {
    let provider = match image.platform {
        Platform::Aws => Some("the import needs the IAM role vmimport, with the right to read the bucket"),
        Platform::Azure if image.secureboot => Some(
            "make a Trusted Launch gallery image of the blob with a template or the API, with the certificate in uefiSettings",
        ),
        Platform::DigitalOcean => Some("anyone can read the file in the Space: delete it after the import"),
        _ => None,
    };
    let firmware = match image.schematic.sd_boot() {
        _ if image.secureboot => Some(
            "machines need UEFI that trusts the factory's /secureboot/signing-cert.pem, or has no keys enrolled yet",
        ),
        Some(_) => Some("machines need UEFI: the image has no loader for BIOS"),
        None => None,
    };
    provider.into_iter().chain(firmware).filter(|_| !commands.is_empty()).collect()
}

/// A path as one word that no shell expands and no program takes for a flag.
fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    let path = if path.starts_with('-') { format!("./{path}") } else { path.into_owned() };
    if path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./_-".contains(&byte)) {
        return path;
    }
    format!("'{}'", path.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word() {
        assert_eq!(shell_word(Path::new("images/a.raw")), "images/a.raw");
        assert_eq!(shell_word(Path::new("-it's $HOME/a")), r"'./-it'\''s $HOME/a'");
    }
}
