//! Images that real programs made go in, and real programs read what comes out.

use std::fs;

use talforge_api::with_causes;
use talforge_boot::seed::{Identity, Volume};
use talforge_config::{Artifact, Platform};

use crate::site::{Site, shell};

/// Makes downloads with the programs and options that Talos's imager uses.
const MAKE: &str = r#"
cd "$1"
truncate -s 64M disk.raw
printf 'label: gpt\nsize=8M, name=EFI\nname=BOOT\n' | sfdisk -q disk.raw
seq 300000 | dd of=disk.raw bs=1M seek=20 iflag=fullblock conv=notrunc status=none
xz -0 -T2 -c disk.raw > raw.xz
zstd -q -T2 -c disk.raw > raw.zst
gzip -1 -c disk.raw > raw.gz
tar --format=oldgnu --sparse -czf raw.tar.gz disk.raw
qemu-img convert -f raw -O qcow2 -o cluster_size=8k disk.raw qcow2
qemu-img convert -f raw -O vpc -o subformat=fixed,force_size disk.raw vhd && xz -0 vhd
qemu-img convert -f raw -O vpc -o subformat=fixed disk.raw unaligned && xz -0 unaligned
head -c 32M disk.raw | xz -0 > short.xz
qemu-img convert -f raw -O vmdk -o subformat=streamOptimized disk.raw disk.vmdk
echo '<Envelope/>' > disk.ovf
sha256sum disk.vmdk disk.ovf | sed -E 's/(.*)  (.*)/SHA256(\2)= \1/' > disk.mf
tar -cf ova disk.ovf disk.mf disk.vmdk
genisoimage -quiet -V TALOS_V1_14_1 -o iso disk.ovf
"#;

fn check(artifact: Artifact) -> &'static str {
    match artifact {
        Artifact::Raw => {
            r#"sfdisk -d "$1" | grep -c 'name="BOOT"'; cmp "$1" ../disk.raw; test "$(du -m "$1" | cut -f1)" -lt 32"#
        }
        Artifact::Iso => r#"test "$(blkid -p -o value -s LABEL "$1")" = TALOS_V1_14_1"#,
        Artifact::RawGz => r#"gzip -t "$1"; gzip -dc "$1" | cmp - ../disk.raw"#,
        Artifact::TarGz => r#"test "$(tar -tzf "$1")" = disk.raw; tar -xzOf "$1" | cmp - ../disk.raw"#,
        Artifact::Qcow2 => r#"qemu-img check "$1"; qemu-img compare "$1" ../disk.raw"#,
        Artifact::Vhd => {
            r#"test $(($(stat -c %s "$1") % 1048576)) = 512; qemu-img compare -f vpc -F raw "$1" ../disk.raw"#
        }
        Artifact::Ova => r#"tar -xf "$1"; sed -E 's/SHA256\((.*)\)= (.*)/\2  \1/' disk.mf | sha256sum -c --strict"#,
        Artifact::Pxe | Artifact::Uki | Artifact::Installer => r#"test -s "$1""#,
    }
}

#[tokio::test]
#[ignore = "needs sfdisk, blkid, qemu-img, genisoimage, xz and zstd"]
async fn real_programs_accept_every_platforms_artifact() {
    let site = Site::new();
    shell(MAKE, site.folder.path());
    for platform in Platform::ALL {
        for artifact in platform.facts().artifacts {
            let image = site.image(platform);
            let name = image.download_name(image.assets(*artifact).unwrap()[0]);
            if !matches!(artifact, Artifact::Pxe | Artifact::Uki) {
                site.factory.serve(&name, fs::read(site.path(name.split_once('.').unwrap().1)).unwrap());
            }
            for pulled in site.pull(image, *artifact).await.unwrap() {
                let manifest: serde_json::Value =
                    serde_json::from_slice(&fs::read(&pulled.manifest_path).unwrap()).unwrap();
                let sum = shell(r#"sha256sum < "$1" | cut -c1-64"#, &pulled.path);
                assert_eq!(manifest["digest"], format!("sha256:{}", sum.trim()));
                shell(&format!(r#"cd "$(dirname "$1")"; {}"#, check(*artifact)), &pulled.path);
            }
        }
    }

    let other = Site::new();
    other.factory.serve("azure-amd64.vhd.xz", fs::read(site.path("unaligned.xz")).unwrap());
    other.factory.serve("aws-amd64.raw.xz", fs::read(site.path("short.xz")).unwrap());
    let error = other.pull(other.image(Platform::Azure), Artifact::Vhd).await.unwrap_err();
    insta::assert_snapshot!(with_causes(&error), @"azure-amd64.vhd.xz is damaged: its disk is not a whole number of MiB, so Azure would refuse it");
    insta::assert_snapshot!(with_causes(&other.pull(other.image(Platform::Aws), Artifact::Raw).await.unwrap_err()), @"aws-amd64.raw.xz is damaged: it is shorter than its partition table says");
}

#[tokio::test]
#[ignore = "needs qemu-img"]
async fn real_qemu_img_accepts_the_simulated_disks() {
    let site = Site::new();
    for (platform, artifact) in
        [(Platform::Aws, Artifact::Raw), (Platform::Azure, Artifact::Vhd), (Platform::Nocloud, Artifact::Qcow2)]
    {
        site.pull(site.image(platform), artifact).await.unwrap();
    }
    let script = r#"cd "$1"; qemu-img check *.qcow2; qemu-img compare *.qcow2 *.raw; qemu-img compare -f vpc -F raw *.vhd *.raw"#;
    shell(script, &site.path("images"));
}

fn volumes() -> Vec<(&'static str, Volume)> {
    let machine = Identity { hostname: Some("cp-1".into()), instance_id: Some("cp-1".into()) };
    let config: String = (0..2000).map(|line| format!("key{line}: value\n")).collect();
    vec![
        ("cidata", Volume::cidata(&machine, Some(&config), None)),
        ("cidata", Volume::cidata(&Identity::default(), None, None)),
        ("config-2", Volume::config_drive(&machine, &config.repeat(100), None)),
        ("metal-iso", Volume::metal_iso(&config)),
    ]
}

#[test]
#[ignore = "needs blkid, isoinfo, isovfy and bsdtar"]
fn real_readers_get_the_files_back_from_an_iso_seed() {
    let folder = tempfile::tempdir().unwrap();
    let seed = folder.path().join("seed.iso");
    for (label, volume) in volumes() {
        fs::write(&seed, volume.iso().unwrap()).unwrap();
        assert_eq!(shell(r#"blkid -p -o value -s LABEL -s TYPE "$1""#, &seed), format!("{label}\niso9660\n"));
        assert!(shell(r#"isovfy "$1""#, &seed).contains("No errors found"));
        for (path, content) in volume.files() {
            let readers = [
                format!(r#"isoinfo -R -x /{path} -i "$1""#),
                format!(r#"isoinfo -J -x /{path} -i "$1""#),
                format!(r#"bsdtar -xOf "$1" {path}"#),
            ];
            for reader in readers {
                assert!(shell(&reader, &seed).as_bytes() == content, "{reader}");
            }
        }
    }
}

#[test]
#[ignore = "needs blkid, mtools and fsck.vfat"]
fn real_readers_get_the_files_back_from_a_fat_seed() {
    let folder = tempfile::tempdir().unwrap();
    let seed = folder.path().join("seed.img");
    for (label, volume) in volumes() {
        fs::write(&seed, volume.fat().unwrap()).unwrap();
        let probed = shell(r#"blkid -p -o value -s LABEL_FATBOOT -s LABEL -s TYPE "$1""#, &seed);
        assert_eq!(probed, format!("{label}\n{label}\nvfat\n"));
        shell(r#"fsck.vfat -n "$1""#, &seed);
        for (path, content) in volume.files() {
            assert!(shell(&format!(r#"mtype -i "$1" ::/{path}"#), &seed).as_bytes() == content, "{path}");
        }
    }
}
