//! Packing a bundle, loading it where there is no factory, and pushing its installers.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use talforge_api::with_causes;
use talforge_boot::bundle::Index;
use talforge_boot::simulated::{Behaviour, SimulatedFactory};
use talforge_boot::{Asset, Choice, Consumer, Error, Image, Store, Wanted};
use talforge_config::{Arch, Platform};

use crate::site::{Site, shell};

async fn packed() -> Site {
    let site = Site::with(Behaviour { owner: Some("ops".into()), ..Behaviour::default() });
    let consumers = Arch::ALL.map(|arch| Consumer { image: Image { arch, ..site.image(Platform::Metal) }, node: None });
    site.store().pack(Wanted::list(&consumers, Choice::Everything).unwrap(), &site.path("site.tar")).await.unwrap();
    site
}

/// A store with an empty cache, no lock file and no way to the factory.
fn far_away(site: &Site) -> Store {
    site.store_with(|options| (options.cache, options.lock, options.offline) = (Some(site.path("far")), None, true))
}

#[tokio::test]
async fn a_loaded_bundle_serves_every_asset_offline() {
    let site = packed().await;
    let (store, image) = (far_away(&site), site.image(Platform::Metal));
    assert_eq!(store.load(&site.path("site.tar")).await.unwrap().assets.len(), 10);
    for asset in [Asset::Iso, Asset::Kernel, Asset::Initramfs, Asset::Cmdline, Asset::Installer] {
        let path = store.fetch(&image, asset).await.unwrap();
        assert_eq!(fs::read(path).ok(), site.factory.content(&image.download_name(asset)));
    }
}

#[tokio::test]
async fn a_spoiled_bundle_is_refused() {
    let site = packed().await;
    let whole = fs::read(site.path("site.tar")).unwrap();
    let replace = |from: &[u8], to: &[u8]| {
        let at = whole.windows(from.len()).position(|window| window == from).unwrap();
        [&whole[..at], to, &whole[at + to.len()..]].concat()
    };
    let mut complaints = Vec::new();
    for bytes in [
        replace(b"simulated kernel", b"S"),
        replace(b"\"format\": 1", b"\"format\": 2"),
        replace(b"\"format\": 1", b"\"format\"; 1"),
        b"text".to_vec(),
    ] {
        fs::write(site.path("site.tar"), bytes).unwrap();
        complaints.push(site.tidy(with_causes(&far_away(&site).load(&site.path("site.tar")).await.unwrap_err())));
    }
    insta::assert_snapshot!(complaints.join("\n"), @"
    SITE/site.tar is not usable: FACTORY/image/7eac3585/v1.14.1/kernel-amd64 is cut short or does not have its digest; copy the bundle again
    SITE/site.tar is not usable: this talforge reads only format 1 of bundles; update it
    SITE/site.tar is not usable: its bundle.json is damaged: expected `:` at line 2 column 11
    SITE/site.tar is not usable: it is not a talforge bundle
    ");
    for length in [0, 700, whole.len() / 2, whole.len() - 2048] {
        fs::write(site.path("site.tar"), &whole[..length]).unwrap();
        assert!(matches!(far_away(&site).load(&site.path("site.tar")).await, Err(Error::Unusable { .. })), "{length}");
    }
}

#[tokio::test]
async fn a_bundle_cannot_overrule_the_lock_file() {
    let site = packed().await;
    site.factory.serve("kernel-amd64", "rebuilt");
    site.store_with(|options| options.update = true).fetch(&site.image(Platform::Metal), Asset::Kernel).await.unwrap();
    assert!(matches!(site.store().load(&site.path("site.tar")).await, Err(Error::Changed { .. })));
}

/// What a bundle for this architecture alone would hold.
fn only(arch: Arch, index: &Index) -> Index {
    let mut index = index.clone();
    index.assets.retain(|key, _| key.contains(arch.name()));
    index
}

#[tokio::test]
async fn a_push_renews_its_token_and_keeps_the_other_architecture() {
    let (site, registry) = (packed().await, SimulatedFactory::start());
    let store = far_away(&site);
    let index = store.load(&site.path("site.tar")).await.unwrap();
    for arch in [Arch::Arm64, Arch::Amd64, Arch::Arm64] {
        store.push(&only(arch, &index), &registry.address(), None).await.unwrap();
    }
    let tagged: serde_json::Value = serde_json::from_slice(&registry.requests().pop().unwrap().body).unwrap();
    let entries = tagged["manifests"].as_array().unwrap().iter();
    assert_eq!(Vec::from_iter(entries.map(|entry| &entry["platform"]["architecture"])), ["amd64", "arm64"]);
}

struct Registry(Child);

impl Drop for Registry {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs docker-registry, htpasswd and skopeo"]
async fn real_registry_takes_the_installers_and_skopeo_pulls_them() {
    let site = packed().await;
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (root, users) = (site.path("registry"), site.path("users"));
    shell(r#"htpasswd -Bbc "$1" me secret"#, &users);
    let config = serde_json::json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": root}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "site", "path": users}},
    });
    fs::write(site.path("registry.json"), config.to_string()).unwrap();
    let mut command = Command::new("docker-registry");
    command.arg("serve").arg(site.path("registry.json")).stdout(Stdio::null()).stderr(Stdio::null());
    let mut registry = Registry(command.spawn().unwrap());
    while TcpStream::connect(address).is_err() {
        assert!(registry.0.try_wait().unwrap().is_none(), "the registry did not start");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    let store = far_away(&site);
    let index = store.load(&site.path("site.tar")).await.unwrap();
    let anonymous = store.push(&index, &address.to_string().parse().unwrap(), None).await;
    assert!(matches!(anonymous, Err(Error::Refused { status: 401, .. })), "{anonymous:?}");
    let mirror = format!("me:secret@{address}/mirror").parse().unwrap();
    let pushed = store.push(&only(Arch::Amd64, &index), &mirror, None).await.unwrap();
    assert_eq!(pushed, [format!("{address}/mirror/metal-installer/{}:v1.14.1", site.factory.registered()[0])]);
    for _ in 0..2 {
        assert_eq!(store.push(&only(Arch::Arm64, &index), &mirror, None).await.unwrap(), pushed);
    }
    for arch in Arch::ALL {
        let copy = format!(
            r#"skopeo --insecure-policy --override-arch {arch} copy -q --src-tls-verify=false --src-creds me:secret docker://{} "dir:$1"
               cd "$1"; for file in *; do tar -xzOf "$file" simulated 2>/dev/null || true; done"#,
            pushed[0]
        );
        assert_eq!(shell(&copy, &site.path(arch.name())), format!("metal-installer-{arch}"));
    }
}
