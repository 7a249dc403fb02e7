//! The commands that `pull` prints. No provider's tool is run: a shell function stands in for each.

use talforge_boot::{Handover, Image};
use talforge_config::{Arch, Platform};

use crate::site::{Site, schematic, shell};

async fn handover(site: &Site, image: Image) -> Handover {
    let artifact = image.default_artifact();
    site.pull(image, artifact).await.unwrap().remove(0).handover
}

#[tokio::test]
async fn the_aws_import_is_awaited_however_long_it_takes_and_a_failure_stops_the_script() {
    let site = Site::new();
    let import = handover(&site, site.image(Platform::Aws)).await.import.join("\n");
    let script = format!(
        r#"turns=0
        sleep() {{ turns=$((turns + 1)); }}
        aws() {{ case "$*" in
            *.Status*) if [ $turns -lt 100 ]; then echo active; else echo "$END"; fi;;
            *register-image*) echo "registered after $turns";;
        esac; }}
        {import}"#
    );
    std::fs::write(site.path("import.sh"), script).unwrap();
    let run = |end| shell(&format!(r#"END={end} sh -e "$1" || echo failed"#), &site.path("import.sh"));
    assert_eq!([run("completed"), run("deleted")], ["registered after 100\n", "failed\n"]);
}

#[tokio::test]
async fn each_image_gets_the_commands_that_let_it_boot() {
    let site = Site::new();
    let signed = |platform| Image { secureboot: true, ..site.image(platform) };
    let arm = |platform| Image { arch: Arch::Arm64, ..site.image(platform) };
    let sd_boot =
        Image { schematic: schematic("customization: {bootloader: sd-boot}"), ..site.image(Platform::Nocloud) };
    for (image, has, lacks) in [
        (site.image(Platform::Oracle), "--source-image-type VMDK", "QCOW2"),
        (site.image(Platform::Hcloud), "--labels caph-image-name=talos-v1-14-1-37656798-hcloud-amd64", "Metal3"),
        (site.image(Platform::Openstack), "Metal3MachineTemplate", "UEFI"),
        (site.image(Platform::Metal), "dd if=", "Metal3"),
        (site.image(Platform::Nocloud), "qm create", "ovmf"),
        (signed(Platform::Nocloud), "--bios ovmf --efidisk0", "pre-enrolled-keys=1"),
        (sd_boot, "--bios ovmf --efidisk0", "signing-cert"),
        (signed(Platform::Azure), "Trusted Launch gallery image", "az image create"),
        (signed(Platform::Openstack), "signing-cert.pem", "BIOS"),
        (arm(Platform::Azure), "SecurityType=Standard", "az image create"),
        (arm(Platform::Alibabacloud), "--BootMode UEFI", "BIOS"),
        (arm(Platform::Cloudstack), "arch=aarch64", "x86"),
    ] {
        let text = serde_json::to_string(&handover(&site, image).await).unwrap();
        assert!(text.contains(has) && !text.contains(lacks), "{text}");
    }
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn real_qemu_img_makes_the_disk_that_oracle_boots() {
    let site = Site::new();
    shell(r#"qemu-img create -f qcow2 "$1" 1M"#, &site.path("disk"));
    site.factory.serve("oracle-amd64.qcow2", std::fs::read(site.path("disk")).unwrap());
    let import = handover(&site, site.image(Platform::Oracle)).await.import.join("\n");
    let oci = r#"NAMESPACE=n BUCKET=b COMPARTMENT=c; oci() { if [ "$1" = os ]; then qemu-img info "${!#}"; fi; }"#;
    assert!(shell(&format!("{oci}\n{import}"), site.folder.path()).contains("create type: streamOptimized"));
}
