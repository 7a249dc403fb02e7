//! Registration, downloads, the cache and the lock file, against the simulated factory.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use talforge_api::with_causes;
use talforge_boot::simulated::{Behaviour, Fault, disk};
use talforge_boot::{Asset, Credentials, Error, Image};
use talforge_config::{Arch, Artifact, Lock, Platform, Schematic, Source};
use talforge_secrets::pki::{Authority, KeyKind, Leaf};

use crate::site::{Site, schematic};

const KERNEL: &str = "kernel-amd64";

async fn kernel(site: &Site) -> Result<Vec<u8>, Error> {
    Ok(fs::read(site.store().fetch(&site.image(Platform::Metal), Asset::Kernel).await?)?)
}

fn redirecting() -> Site {
    Site::with(Behaviour { redirects: true, ..Behaviour::default() })
}

#[tokio::test]
async fn every_artifact_of_every_platform_can_be_pulled() {
    let site = Site::new();
    for platform in Platform::ALL {
        for artifact in platform.facts().artifacts.iter().chain([&Artifact::Installer]) {
            let pulled = site.pull(site.image(platform), *artifact).await.unwrap();
            assert_eq!(pulled.len(), if *artifact == Artifact::Pxe { 3 } else { 1 });
            for file in pulled {
                assert_eq!(fs::metadata(&file.path).unwrap().len(), file.manifest.content.size);
                assert!(file.manifest.format != "raw" || fs::read(&file.path).unwrap() == disk());
                assert!(
                    file.handover
                        .import
                        .iter()
                        .all(|command| !command.contains("{name}") && !command.contains("arch}"))
                );
            }
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn disks_are_sparse() {
    use std::os::unix::fs::MetadataExt;
    let site = Site::new();
    let mut large = disk();
    large.resize(64 << 20, 0);
    large[40 << 20] = 1;
    site.factory.serve("metal-amd64.raw.zst", zstd::encode_all(&large[..], 1).unwrap());
    let pulled = site.pull(site.image(Platform::Metal), Artifact::Raw).await.unwrap();
    let cached = site.store().raw_disk(&site.image(Platform::Metal)).await.unwrap();
    for path in [&pulled[0].path, &cached] {
        assert!(fs::read(path).unwrap() == large);
        // Some file systems fill small holes.
        assert!(fs::metadata(path).unwrap().blocks() * 512 < 32 << 20);
    }
}

#[tokio::test]
async fn a_board_boots_from_its_raw_disk_and_secureboot_from_its_uki() {
    let site = Site::new();
    let overlay = schematic("overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}");
    let board = Image { schematic: overlay, arch: Arch::Arm64, ..site.image(Platform::Metal) };
    let pulled = site.pull(board.clone(), board.default_artifact()).await.unwrap();
    insta::assert_snapshot!(site.tidy(&pulled[0].manifest.source.url), @"http://FACTORY/image/ee21ef4a/v1.14.1/metal-arm64.raw.xz");
    let pulled = site.pull(Image { secureboot: true, ..site.image(Platform::Metal) }, Artifact::Pxe).await.unwrap();
    insta::assert_snapshot!(pulled[0].manifest.file, @"talos-v1.14.1-37656798-metal-amd64-secureboot-uki.efi");
}

#[tokio::test]
async fn wrong_names_are_caught_before_anything_is_registered() {
    let site = Site::new();
    let schematic = schematic(
        "overlay: {name: rpi_generik}
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/i915-ucode
      - siderolabs/iscsi-tool
      - tailscale
      - siderolabs/nothing-like-it",
    );
    let error = site.store().register(&Image { schematic, ..site.image(Platform::Metal) }).await.unwrap_err();
    insta::assert_snapshot!(error, @"
    schematic.yaml:6: the factory has no extension `siderolabs/iscsi-tool` for Talos v1.14.1
      help: did you mean `siderolabs/iscsi-tools`?
    schematic.yaml:7: the factory has no extension `tailscale` for Talos v1.14.1
      help: did you mean `siderolabs/tailscale`?
    schematic.yaml:8: the factory has no extension `siderolabs/nothing-like-it` for Talos v1.14.1
      help: the factory lists its extensions at /version/v1.14.1/extensions/official
    schematic.yaml:1: the factory has no overlay `rpi_generik` for Talos v1.14.1
      help: did you mean `rpi_generic`?
    ");
    assert_eq!(site.factory.registered(), []);
}

#[tokio::test]
async fn an_id_that_the_factory_was_never_given_is_explained() {
    let site = Site::new();
    let image = Image { schematic: Schematic::from_id("a".repeat(64).parse().unwrap()), ..site.image(Platform::Metal) };
    insta::assert_snapshot!(site.tidy(site.store().fetch(&image, Asset::Iso).await.unwrap_err()), @"
    http://FACTORY/image/aaaaaaaa/v1.14.1/metal-amd64.iso answered 404 Not Found: no such schematic
    this factory lacks the Talos release, or was never given the schematic
    ");
}

#[tokio::test]
async fn the_factorys_own_id_is_announced_once_and_pinned() {
    let site = Site::with(Behaviour { owner: Some("ops".into()), ..Behaviour::default() });
    kernel(&site).await.unwrap();
    kernel(&site).await.unwrap();
    insta::assert_snapshot!(site.warnings(), @"http://FACTORY gives schematic 37656798 a different id, 7eac3585: the factory's is now pinned in SITE/talforge.lock");
    let lock = Lock::parse(&Source::new("lock", fs::read_to_string(site.path("talforge.lock")).unwrap())).unwrap();
    assert_eq!([lock.pinned(&site.factory.address(), Schematic::default()).id().clone()], *site.factory.registered());
}

#[tokio::test]
async fn a_cut_download_starts_again_where_ranges_are_ignored() {
    let site = Site::new();
    site.factory.fail(Fault::Cut);
    site.factory.fail(Fault::Status(503));
    assert_eq!(kernel(&site).await.ok(), site.factory.content(KERNEL));
    insta::assert_snapshot!(site.warnings(), @"
    the request to http://FACTORY/image/37656798/v1.14.1/kernel-amd64 failed: the download stopped after 2600 of 5200 bytes; trying again (2 of 3)
    http://FACTORY/image/37656798/v1.14.1/kernel-amd64 answered 503 Service Unavailable: simulated fault; trying again (3 of 3)
    ");
}

#[tokio::test]
async fn a_cut_download_resumes_from_an_object_store() {
    let site = redirecting();
    // More cuts than there are attempts.
    (0..4).for_each(|_| site.factory.fail(Fault::Cut));
    assert_eq!(kernel(&site).await.ok(), site.factory.content(KERNEL));
    let to_store = site.factory.requests().into_iter().filter(|request| request.path == "/kernel-amd64");
    let ranges: Vec<_> = to_store.map(|request| request.headers.get("range").cloned().unwrap_or_default()).collect();
    assert_eq!(ranges, ["", "bytes=2600-", "bytes=3900-", "bytes=4550-", "bytes=4875-"]);
}

#[tokio::test]
async fn silence_is_borne_before_the_first_byte_and_not_after() {
    let site = Site::new();
    let image = site.store().register(&site.image(Platform::Metal)).await.unwrap();
    let image = Image { schematic: Schematic::from_id(image.schematic.id().clone()), ..image };
    site.factory.fail(Fault::Stall);
    site.factory.fail(Fault::Slow(Duration::from_millis(1500)));
    let store =
        site.store_with(|options| (options.patience.silence, options.patience.attempts) = (Duration::from_secs(1), 20));
    let path = store.fetch(&image, Asset::Kernel).await.unwrap();
    assert_eq!(fs::read(path).ok(), site.factory.content(KERNEL));
    assert!(site.warnings().contains("the download stopped after"));
    assert!(!site.warnings().contains("kernel-amd64 failed: it sent nothing"), "{}", site.warnings());
}

#[tokio::test]
async fn retries_end_and_a_failed_build_gets_none() {
    let site = Site::new();
    (0..3).for_each(|_| site.factory.fail(Fault::Cut));
    assert!(matches!(kernel(&site).await, Err(Error::Unreachable { .. })));
    site.factory.fail(Fault::Status(500));
    assert!(matches!(kernel(&site).await, Err(Error::Refused { status: 500, .. })));
    assert_eq!(site.factory.downloads(), 4);
    site.assert_nothing_was_kept();
}

#[tokio::test]
async fn a_stated_checksum_is_enforced() {
    let site = Site::with(Behaviour { owner: Some("ops".into()), ..Behaviour::default() });
    site.factory.fail(Fault::Flip);
    insta::assert_snapshot!(site.tidy(with_causes(&kernel(&site).await.unwrap_err())), @"kernel-amd64 is damaged: the factory states sha256:628e4593, and the download is sha256:59c234c4");
    site.assert_nothing_was_kept();
}

#[tokio::test]
async fn a_changed_asset_is_refused_until_it_is_pinned_again() {
    let site = Site::new();
    kernel(&site).await.unwrap();
    let pinned = fs::read_to_string(site.path("talforge.lock")).unwrap();
    insta::assert_snapshot!(site.tidy(&pinned), @"
    # Written by talforge. Commit it: it pins what the Image Factory served.
    format: 1
    assets:
      FACTORY/image/37656798/v1.14.1/kernel-amd64:
        digest: sha256:628e4593
        size: 5200
    ");
    fs::remove_dir_all(site.path("cache")).unwrap();
    site.factory.serve(KERNEL, "rebuilt");
    insta::assert_snapshot!(site.tidy(kernel(&site).await.unwrap_err()), @"
    FACTORY/image/37656798/v1.14.1/kernel-amd64 has changed: SITE/talforge.lock pins sha256:628e4593, and this is sha256:9ae83284
    if the factory has rebuilt it and you trust it, run `talforge image pull --update`
    ");
    assert_eq!(
        (site.list("cache/blobs/sha256").len(), fs::read_to_string(site.path("talforge.lock")).unwrap()),
        (0, pinned)
    );

    site.store_with(|options| options.update = true).fetch(&site.image(Platform::Metal), Asset::Kernel).await.unwrap();
    assert_eq!(kernel(&site).await.unwrap(), b"rebuilt");
}

#[tokio::test]
async fn offline_uses_the_cache_and_never_a_spoiled_file() {
    let site = Site::with(Behaviour { owner: Some("ops".into()), ..Behaviour::default() });
    let (image, offline) =
        (site.image(Platform::Metal), site.store_with(|options| (options.offline, options.lock) = (true, None)));
    let path = site.store().fetch(&image, Asset::Kernel).await.unwrap();
    let requests = site.factory.requests().len();
    assert_eq!(offline.fetch(&image, Asset::Kernel).await.unwrap(), path);
    fs::write(&path, "spoiled").unwrap();
    insta::assert_snapshot!(site.tidy(offline.fetch(&image, Asset::Kernel).await.unwrap_err()), @"
    FACTORY/image/7eac3585/v1.14.1/kernel-amd64 is not in the cache at SITE/cache
    run again without --offline, or load a bundle that has it
    ");
    assert_eq!(site.factory.requests().len(), requests);
    assert_eq!(kernel(&site).await.ok(), site.factory.content(KERNEL));
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_that_share_a_cache_download_once_and_keep_each_others_pins() {
    let site = Site::new();
    site.factory.fail(Fault::Slow(Duration::from_millis(200)));
    let run = |asset| {
        let (store, image) = (site.store(), site.image(Platform::Metal));
        tokio::spawn(async move { store.fetch(&image, asset).await.unwrap() })
    };
    let assets = [Asset::Kernel, Asset::Initramfs, Asset::Cmdline].repeat(3);
    futures::future::try_join_all(assets.into_iter().map(run)).await.unwrap();
    assert_eq!(site.factory.downloads(), 3);
    assert_eq!(fs::read_to_string(site.path("talforge.lock")).unwrap().matches("digest").count(), 3);
}

#[tokio::test]
async fn credentials_reach_the_factory_and_not_its_object_store() {
    for (header, in_url, given) in [("Basic bWU6cEBzcw==", "me:p%40ss@", None), ("Bearer t0ken", "", Some("t0ken"))] {
        let site =
            Site::with(Behaviour { redirects: true, authorization: Some(header.into()), ..Behaviour::default() });
        assert!(
            site.tidy(kernel(&site).await.unwrap_err())
                .contains("401 Unauthorized: authentication required\ncheck TALFORGE_")
        );
        let factory = site.factory.url().replace("//", &format!("//{in_url}")).parse().unwrap();
        let store =
            site.store_with(|options| options.credentials = given.map(|token| Credentials::Bearer(token.into())));
        store.fetch(&Image { factory, ..site.image(Platform::Metal) }, Asset::Kernel).await.unwrap();
        assert!(!fs::read_to_string(site.path("talforge.lock")).unwrap().contains('@'));
    }
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_it_is_named() {
    let authority = Authority::generate(KeyKind::P256, "private").unwrap();
    let identity = authority.issue(&Leaf::server("factory", &["127.0.0.1"])).unwrap();
    let chain = vec![identity.certificate_der().unwrap().into()];
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, identity.key_der().unwrap().try_into().unwrap())
        .unwrap();
    let site = Site::with(Behaviour { tls: Some(Arc::new(tls)), redirects: true, ..Behaviour::default() });
    let other = Authority::generate(KeyKind::P256, "other").unwrap();
    for (authority, trusted) in [(other, false), (authority, true)] {
        fs::write(site.path("ca.pem"), &authority.identity().certificate).unwrap();
        let store = site.store_with(|options| options.ca_file = Some(site.path("ca.pem")));
        let result = store.fetch(&site.image(Platform::Metal), Asset::Kernel).await;
        assert!(if trusted { result.is_ok() } else { matches!(result, Err(Error::Untrusted { .. })) }, "{result:?}");
    }
}
