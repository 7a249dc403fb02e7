//! Small stand-ins for a factory's assets, each valid in its format.

use std::io::Write;

use serde_json::json;

use crate::measure::Measure;
use crate::seed::Volume;

const DISK_SIZE: usize = 2 << 20;
const CLUSTER: usize = 1 << 16;

/// The asset that a factory would serve under this name.
pub(super) fn build(name: &str) -> Option<Vec<u8>> {
    if let Some(target) = name.strip_prefix("cmdline-") {
        let platform = target.trim_end_matches("-secureboot").rsplit_once('-')?.0;
        return Some(format!("talos.platform={platform} console=tty0 slab_nomerge pti=on").into());
    }
    if name.starts_with("kernel-") || name.starts_with("initramfs-") || name.ends_with("-uki.efi") {
        return Some(format!("MZ simulated {name}\n").repeat(200).into());
    }
    let (stem, ending) = name.rsplit_once('.')?;
    match ending {
        "xz" => liblzma::encode_all(&build(stem)?[..], 0).ok(),
        "zst" => zstd(&build(stem)?),
        "gz" => gzip(&build(stem)?),
        "tar" if stem.contains("installer-") => installer(stem),
        "tar" => tar(&[("disk.raw", &build(stem)?)]),
        "iso" => Volume::metal_iso(&format!("# simulated {name}\n")).iso().ok(),
        "raw" => Some(disk()),
        "vhd" => Some([disk(), vhd_footer()].concat()),
        "qcow2" => Some(qcow2()),
        "ova" => ova(),
        _ => None,
    }
}

/// The raw disk inside every simulated image: one partition, a little data, and otherwise zeros.
pub fn disk() -> Vec<u8> {
    let mut disk = vec![0; DISK_SIZE];
    put(&mut disk, 446 + 4, &[0x83]);
    put(&mut disk, 446 + 8, &[64u32.to_le_bytes(), 4000u32.to_le_bytes()].concat());
    put(&mut disk, 510, &[0x55, 0xaa]);
    put(&mut disk, 64 * 512, "simulated Talos\n".repeat(1000).as_bytes());
    disk
}

fn vhd_footer() -> Vec<u8> {
    let mut footer = vec![0; 512];
    put(&mut footer, 0, b"conectix\0\0\0\x02\0\x01\0\0\xff\xff\xff\xff\xff\xff\xff\xff");
    put(&mut footer, 28, b"win ");
    put(&mut footer, 40, &(DISK_SIZE as u64).to_be_bytes().repeat(2));
    put(&mut footer, 56, &[0, 64, 4, 16, 0, 0, 0, 2]); // Cylinders, heads and sectors; a fixed disk.
    let sum: u32 = footer.iter().copied().map(u32::from).sum();
    put(&mut footer, 64, &(!sum).to_be_bytes());
    footer
}

/// Six clusters: header, reference table, reference counts, two levels of map, and the disk's only data.
fn qcow2() -> Vec<u8> {
    let offset = |cluster: usize| (cluster * CLUSTER) as u64;
    let used_once = |cluster| (offset(cluster) | 1 << 63).to_be_bytes();
    let mut image = vec![0; 6 * CLUSTER];
    put(&mut image, 0, b"QFI\xfb\0\0\0\x02");
    put(&mut image, 20, &CLUSTER.ilog2().to_be_bytes());
    put(&mut image, 24, &[DISK_SIZE as u64, 1, offset(3), offset(1), 1 << 32].map(u64::to_be_bytes).concat());
    put(&mut image, CLUSTER, &offset(2).to_be_bytes());
    put(&mut image, 2 * CLUSTER, &[0, 1].repeat(6));
    put(&mut image, 3 * CLUSTER, &used_once(4));
    put(&mut image, 4 * CLUSTER, &used_once(5));
    put(&mut image, 5 * CLUSTER, &disk()[..CLUSTER]);
    image
}

fn ova() -> Option<Vec<u8>> {
    let (descriptor, disk) = (b"<Envelope/>\n", "KDMV simulated disk\n".repeat(500));
    let line = |name, content: &[u8]| format!("SHA256({name})= {}\n", Measure::of(content).digest.hex());
    let manifest = line("disk.vmdk", disk.as_bytes()) + &line("disk.ovf", descriptor);
    tar(&[("disk.ovf", descriptor), ("disk.mf", manifest.as_bytes()), ("disk.vmdk", disk.as_bytes())])
}

/// A container image as `docker save` lays it out.
fn installer(stem: &str) -> Option<Vec<u8>> {
    let files = tar(&[("simulated", stem.as_bytes())])?;
    let arch = if stem.contains("arm64") { "arm64" } else { "amd64" };
    let rootfs = json!({"type": "layers", "diff_ids": [Measure::of(&files).digest]});
    let (config, layer) = (json!({"architecture": arch, "os": "linux", "rootfs": rootfs}).to_string(), gzip(&files)?);
    let (config_name, layer_name) =
        (Measure::of(&config).digest.to_string(), format!("{}.tar.gz", Measure::of(&layer).digest.hex()));
    let manifest = json!([{"Config": config_name, "RepoTags": [], "Layers": [layer_name]}]).to_string();
    tar(&[(&config_name, config.as_bytes()), (&layer_name, &layer), ("manifest.json", manifest.as_bytes())])
}

fn tar(members: &[(&str, &[u8])]) -> Option<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in members {
        archive.append_data(&mut crate::package::tar_header(content.len() as u64), name, *content).ok()?;
    }
    archive.into_inner().ok()
}

fn gzip(content: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).and_then(|()| encoder.finish()).ok()
}

fn zstd(content: &[u8]) -> Option<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).ok()?;
    encoder.include_checksum(true).and_then(|()| encoder.write_all(content)).and_then(|()| encoder.finish()).ok()
}

fn put(bytes: &mut [u8], at: usize, field: &[u8]) {
    bytes[at..][..field.len()].copy_from_slice(field);
}
