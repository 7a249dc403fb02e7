//! What is asked of a factory before anything is downloaded.

use talforge_boot::simulated::Behaviour;
use talforge_boot::{Asset, Error, Image};
use talforge_config::{Artifact, Platform};

use crate::site::{Site, schematic, shell};

#[tokio::test]
async fn a_release_that_the_factory_lacks_is_refused_unless_it_lists_none() {
    let listing = Site::with(Behaviour { releases: vec!["v1.13.9", "v1.14.1"], ..Behaviour::default() });
    let mirror = Site::new();
    for text in ["customization: {}", "customization: {systemExtensions: {officialExtensions: [siderolabs/zfs]}}"] {
        let register = async |site: &Site, talos: &str| {
            let image =
                Image { talos: talos.parse().unwrap(), schematic: schematic(text), ..site.image(Platform::Metal) };
            site.store().register(&image).await
        };
        register(&listing, "v1.13.9").await.unwrap();
        register(&mirror, "v1.13.99").await.unwrap();
        assert_eq!(
            listing.tidy(register(&listing, "v1.13.99").await.unwrap_err()),
            "http://FACTORY has no images of Talos v1.13.99\n  help: it lists its releases at http://FACTORY/versions"
        );
    }
}

#[tokio::test]
async fn a_token_that_may_only_fetch_serves_for_a_pinned_schematic() {
    let site = Site::with(Behaviour { owner: Some("ops".into()), ..Behaviour::default() });
    let image = site.image(Platform::Metal);
    site.store().register(&image).await.unwrap();
    site.factory.allow_only_fetching();

    site.store_with(|options| options.cache = Some(site.path("other"))).fetch(&image, Asset::Kernel).await.unwrap();
    assert!(site.warnings().contains("lets these credentials register nothing"));
    let unknown = Image { schematic: schematic("customization: {extraKernelArgs: [a]}"), ..image };
    assert!(matches!(site.store().register(&unknown).await, Err(Error::Refused { status: 403, .. })));
}

#[tokio::test]
async fn an_image_that_cannot_work_is_refused_without_a_request() {
    let site = Site::new();
    let old = Image { talos: "v1.4.8".parse().unwrap(), ..site.image(Platform::Metal) };
    let board = Image { schematic: schematic("overlay: {name: rpi_5}"), ..site.image(Platform::Metal) };
    let mut errors = Vec::new();
    for (image, artifact) in
        [(old.clone(), Artifact::Uki), (Image { secureboot: true, ..old }, Artifact::Iso), (board, Artifact::Raw)]
    {
        errors.push(site.pull(image, artifact).await.unwrap_err().to_string());
    }
    insta::assert_snapshot!(errors.join("\n"), @"
    Talos v1.4.8 has no uki image: use Talos v1.5 or later
    Talos v1.4.8 has no SecureBoot
      help: use Talos v1.5 or later
    schematic.yaml:1: an overlay is for an arm64 board, and this image is for amd64
      help: set `arch: arm64`, or pass --arch arm64
    ");
    assert_eq!(site.factory.requests().len(), 0);
    for platform in [Platform::Vmware, Platform::Openstack, Platform::Opennebula] {
        Image { secureboot: true, ..site.image(platform) }.assets(Artifact::Iso).unwrap();
    }
}

#[tokio::test]
async fn images_bundles_and_the_cache_stay_out_of_git() {
    let (inside, outside) = (Site::new(), Site::new());
    shell(r#"git init -q "$1"; mkdir "$1/images"; touch "$1/images/mine""#, inside.folder.path());
    for site in [&inside, &outside] {
        site.pull(site.image(Platform::Metal), Artifact::Pxe).await.unwrap();
        site.store().pack(Vec::new(), &site.path("site.tar")).await.unwrap();
    }
    insta::assert_snapshot!(shell(r#"git -C "$1" ls-files --others --exclude-standard"#, inside.folder.path()), @"
    .gitignore
    cache/.gitignore
    images/.gitignore
    images/mine
    talforge.lock
    ");
    assert_eq!(shell(r#"find "$1" -name .gitignore"#, outside.folder.path()), "");
}
