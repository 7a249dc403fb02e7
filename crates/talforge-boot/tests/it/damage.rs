//! A download that is cut short or is not what its name says never reaches the cache or the output.

use std::io::{Read, Write};

use talforge_api::with_causes;
use talforge_boot::simulated::{Fault, disk};
use talforge_boot::{Asset, Error};
use talforge_config::{Artifact, Platform};

use crate::site::Site;

const ARTIFACTS: [(Platform, Artifact); 11] = [
    (Platform::Metal, Artifact::Iso),
    (Platform::Metal, Artifact::Raw),
    (Platform::Metal, Artifact::Pxe),
    (Platform::Metal, Artifact::Uki),
    (Platform::Metal, Artifact::Installer),
    (Platform::Aws, Artifact::Raw),
    (Platform::Azure, Artifact::Vhd),
    (Platform::Gcp, Artifact::TarGz),
    (Platform::DigitalOcean, Artifact::RawGz),
    (Platform::Openstack, Artifact::Qcow2),
    (Platform::Vmware, Artifact::Ova),
];

/// Pulls an artifact after `change` has had its way with the download, and gives the complaint.
async fn complaint(platform: Platform, artifact: Artifact, change: impl FnOnce(Vec<u8>) -> Vec<u8>) -> String {
    let site = Site::new();
    let image = site.image(platform);
    let asset = image.assets(artifact).unwrap()[0];
    let name = image.download_name(asset);
    site.factory.serve(&name, change(site.factory.content(&name).unwrap()));
    let error = site.pull(image.clone(), artifact).await.unwrap_err();
    assert!(matches!(error, Error::Damaged { .. }), "{error}");
    assert_eq!(with_causes(&site.store().fetch(&image, asset).await.unwrap_err()), with_causes(&error));
    site.assert_nothing_was_kept();
    with_causes(&error)
}

fn xz(content: &[u8]) -> Vec<u8> {
    liblzma::encode_all(content, 0).unwrap()
}

#[tokio::test]
async fn a_cut_that_http_does_not_show_is_found() {
    for (platform, artifact) in ARTIFACTS {
        let site = Site::new();
        site.factory.fail(Fault::CutWithoutLength);
        let result = site.pull(site.image(platform), artifact).await;
        assert!(matches!(result, Err(Error::Damaged { .. })), "{platform} {artifact}: {result:?}");
        site.assert_nothing_was_kept();
    }
}

#[tokio::test]
async fn a_portals_page_is_no_image() {
    for (platform, artifact) in ARTIFACTS {
        complaint(platform, artifact, |_| "\n<!DOCTYPE html><p>Please log in".into()).await;
    }
}

#[tokio::test]
async fn a_compressors_trailer_is_read_and_checked() {
    for (platform, artifact) in ARTIFACTS {
        if matches!(artifact, Artifact::Raw | Artifact::Vhd | Artifact::TarGz | Artifact::RawGz) {
            complaint(platform, artifact, |bytes| bytes[..bytes.len() - 1].into()).await;
            let flip = |mut bytes: Vec<u8>| {
                *bytes.iter_mut().nth_back(if artifact == Artifact::Raw { 2 } else { 6 }).unwrap() ^= 1;
                bytes
            };
            complaint(platform, artifact, flip).await;
        }
    }
}

#[tokio::test]
async fn each_platform_gets_its_own_check() {
    let vhd = |change: fn(&mut Vec<u8>)| {
        complaint(Platform::Azure, Artifact::Vhd, move |packed| {
            let mut bytes = liblzma::decode_all(&packed[..]).unwrap();
            change(&mut bytes);
            xz(&bytes)
        })
    };
    let twice = |packed: Vec<u8>| {
        let mut archive = Vec::new();
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut archive).unwrap();
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        encoder.write_all(&[&archive[..512 + disk().len()], &archive].concat()).unwrap();
        encoder.finish().unwrap()
    };
    let rewrite = |mut bytes: Vec<u8>| {
        bytes[5000] ^= 1;
        bytes
    };
    let complaints = [
        complaint(Platform::Aws, Artifact::Raw, |_| xz(&[0; 4096])).await,
        complaint(Platform::Aws, Artifact::Raw, |packed| packed[..100].into()).await,
        vhd(|bytes| bytes.truncate(disk().len())).await,
        vhd(|bytes| *bytes.last_mut().unwrap() = 1).await,
        vhd(|bytes| drop(bytes.drain(..512))).await,
        complaint(Platform::Gcp, Artifact::TarGz, twice).await,
        complaint(Platform::DigitalOcean, Artifact::RawGz, |_| xz(&disk())).await,
        complaint(Platform::Vmware, Artifact::Ova, rewrite).await,
    ];
    insta::assert_snapshot!(complaints.join("\n"), @"
    aws-amd64.raw.xz is damaged: it has no partition table
    aws-amd64.raw.xz is damaged: it does not unpack: it ends too early
    azure-amd64.vhd.xz is damaged: it has no VHD footer
    azure-amd64.vhd.xz is damaged: the checksum of its VHD footer is wrong
    azure-amd64.vhd.xz is damaged: its VHD footer gives another size
    gcp-amd64.raw.tar.gz is damaged: it must hold one file, disk.raw
    digital-ocean-amd64.raw.gz is damaged: it is not in gzip format
    vmware-amd64.ova is damaged: disk.vmdk does not have the digest in its manifest
    ");
}

#[tokio::test]
async fn xz_streams_may_follow_one_another() {
    let (site, disk) = (Site::new(), disk());
    site.factory.serve("aws-amd64.raw.xz", [xz(&disk[..1000]), vec![0; 4], xz(&disk[1000..])].concat());
    let image = site.image(Platform::Aws);
    site.store().fetch(&image, Asset::Raw).await.unwrap();
    assert!(std::fs::read(site.store().raw_disk(&image).await.unwrap()).unwrap() == disk);
}
