//! `image`, against a simulated factory.

use std::fs;

use talforge_boot::simulated::{Behaviour, SimulatedFactory, disk};
use talforge_boot::{Options, Store};
use talforge_project::Project;

use crate::support::Sandbox;

const EMPTY: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
const GVISOR: &str = "d9ff89777e246792e7642abd3220a616afb4e49822382e4213a2e528ab826fe5";
const SCHEMATIC: &str = "customization:\n  systemExtensions:\n    officialExtensions: [siderolabs/gvisor]\n";

fn project(factory: &SimulatedFactory) -> Sandbox {
    let sandbox = Sandbox::project(&format!(
        "talos: v1.14.1\ncontract: v1.14\nkubernetes: v1.35.4\nfactory: {}\nnodes:
  - {{name: cp-1, role: controlplane, disk: /dev/sda, schematic: gvisor.yaml}}
  - {{name: cp-2, role: controlplane, disk: /dev/sda, schematic: gvisor.yaml}}
  - {{name: spot, role: worker, platform: aws, arch: arm64, pool: true}}\n",
        factory.url()
    ));
    sandbox.write("gvisor.yaml", SCHEMATIC);
    sandbox
}

fn tidy(text: impl ToString, factory: &SimulatedFactory) -> String {
    text.to_string().replace(factory.address().registry(), "FACTORY").replace(EMPTY, "EMPTY").replace(GVISOR, "GVISOR")
}

#[test]
fn ids_need_no_factory_and_no_secrets() {
    let factory = SimulatedFactory::start();
    let sandbox = project(&factory);
    fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    assert_eq!(sandbox.run("image id gvisor.yaml").ok().stdout, format!("{GVISOR}\n"));
    assert_eq!(sandbox.run("image id -n spot").ok().stdout, format!("{EMPTY}\n"));
    insta::assert_snapshot!(tidy(sandbox.run("image id"), &factory), @"
    exit: 0
    -- stdout
    GVISOR  cp-1
    GVISOR  cp-2
    EMPTY  spot
    ");
    assert_eq!(factory.requests().len(), 0);
}

#[test]
fn url_registers_each_schematic_and_names_each_image_once() {
    let factory = SimulatedFactory::start();
    let sandbox = project(&factory);
    insta::assert_snapshot!(tidy(sandbox.run("image url"), &factory), @"
    exit: 0
    -- stdout
    http://FACTORY/image/GVISOR/v1.14.1/metal-amd64.iso
    http://FACTORY/image/EMPTY/v1.14.1/aws-arm64.raw.xz
    ");
    assert_eq!((factory.registered().len(), factory.downloads()), (2, 0));
    insta::assert_snapshot!(tidy(sandbox.run("image url --format uki"), &factory), @"
    exit: 1
    -- stderr
    error[image]: aws has no uki image: it has raw and installer
      --> talforge.yaml:11:5
       |
    11 |   - {name: spot, role: worker, platform: aws, arch: arm64, pool: true}
       |     ^^^^^
       |
       = node: spot
    ");
    sandbox.edit("gvisor.yaml", "gvisor", "gvisr");
    insta::assert_snapshot!(sandbox.run("image url"), @"
    exit: 1
    -- stderr
    error[schematic]: the factory has no extension `siderolabs/gvisr` for Talos v1.14.1
     --> gvisor.yaml:3:26
      |
    3 |     officialExtensions: [siderolabs/gvisr]
      |                          ^^^^^^^^^^^^^^^^
      |
      = help: did you mean `siderolabs/gvisor`?
    ");
}

#[test]
fn pull_works_with_no_project_and_again_offline() {
    let (factory, sandbox) = (SimulatedFactory::start(), Sandbox::new());
    let pull = format!("image pull --platform gcp --talos v1.14.1 --factory {}", factory.url());
    let pulled = sandbox.run(&format!("{pull} --json")).ok().json();
    let manifest: serde_json::Value =
        serde_json::from_str(&sandbox.read(pulled[0]["manifest"].as_str().unwrap())).unwrap();
    let digest = manifest["digest"].as_str().unwrap().to_owned();
    let tidy = |text: String| tidy(text, &factory).replace(&digest, "DIGEST");
    assert_eq!(manifest["size"], fs::metadata(sandbox.path(pulled[0]["path"].as_str().unwrap())).unwrap().len());
    let keys: Vec<_> = manifest.as_object().unwrap().keys().cloned().collect();
    insta::assert_snapshot!(keys.join(" "), @"schematic version platform arch secureboot installer file format digest size source");

    let requests = factory.requests().len();
    let size = indicatif::HumanBytes(manifest["size"].as_u64().unwrap()).to_string();
    insta::assert_snapshot!(tidy(sandbox.run(&format!("{pull} --offline --out again")).ok().stdout).replace(&size, "SIZE"), @r#"
    again/talos-v1.14.1-37656798-gcp-amd64.raw.tar.gz
      content      SIZE, DIGEST
      manifest     again/talos-v1.14.1-37656798-gcp-amd64.raw.tar.gz.json
      installer    FACTORY/gcp-installer/EMPTY:v1.14.1
      Cluster API  GCPMachineTemplate: image
      import with
        gcloud storage cp again/talos-v1.14.1-37656798-gcp-amd64.raw.tar.gz "gs://$BUCKET/talos-v1-14-1-37656798-gcp-amd64.tar.gz"
        gcloud compute images create talos-v1-14-1-37656798-gcp-amd64 --source-uri "gs://$BUCKET/talos-v1-14-1-37656798-gcp-amd64.tar.gz" --architecture X86_64 --guest-os-features VIRTIO_SCSI_MULTIQUEUE,UEFI_COMPATIBLE,GVNIC
    "#);
    assert_eq!(factory.requests().len(), requests);
    sandbox.run(&format!("image pull --factory {}", factory.url())).exits(2).says("--talos");
    sandbox.run(&format!("{pull} --secureboot")).failed().says("gcp has no SecureBoot images");
}

#[test]
fn a_pinned_id_reaches_the_rendered_installer() {
    let factory = SimulatedFactory::with(Behaviour { owner: Some("ops".into()), ..Behaviour::default() });
    let sandbox = project(&factory);
    sandbox.run("render -n cp-1").ok().prints(GVISOR);
    sandbox.run("image pull -n cp-1").ok().says("pinned in talforge.lock");
    let installer = format!("/metal-installer/{}:v1.14.1", factory.registered()[0]);
    sandbox.run("render -n cp-1").ok().prints(&installer).lacks(GVISOR);
    sandbox.run("image pull -n cp-1").ok().lacks("different id");
}

#[test]
fn the_environment_names_the_proxy_and_the_credentials() {
    let authorization = Some("Bearer s3cret".into());
    let (proxy, behind) =
        (SimulatedFactory::with(Behaviour { authorization, ..Behaviour::default() }), SimulatedFactory::start());
    let mut sandbox = project(&behind);
    sandbox.set_env("HTTP_PROXY", &proxy.url());
    sandbox.run("image pull -n spot").failed().says("TALFORGE_FACTORY_TOKEN");
    sandbox.set_env("TALFORGE_FACTORY_TOKEN", "s3cret");
    sandbox.run("image pull -n spot").ok().lacks("s3cret");
    assert!(proxy.requests().iter().all(|request| request.proxied) && behind.requests().is_empty());
    sandbox.run("image url --factory ftp://me:s3cret@127.0.0.1").exits(2).lacks("s3cret");
}

#[test]
fn a_bundle_carries_a_project_to_a_site_without_the_factory() {
    let factory = SimulatedFactory::start();
    let (home, site) = (project(&factory), project(&factory));
    let packed = home.run("image bundle --out site.tar --json").ok().json();
    insta::assert_snapshot!(tidy(Vec::from_iter(packed["assets"].as_object().unwrap().keys().cloned()).join("\n"), &factory), @"
    FACTORY/image/EMPTY/v1.14.1/aws-arm64.raw.xz
    FACTORY/image/EMPTY/v1.14.1/aws-installer-arm64.tar
    FACTORY/image/GVISOR/v1.14.1/cmdline-metal-amd64
    FACTORY/image/GVISOR/v1.14.1/initramfs-amd64.xz
    FACTORY/image/GVISOR/v1.14.1/kernel-amd64
    FACTORY/image/GVISOR/v1.14.1/metal-amd64.iso
    FACTORY/image/GVISOR/v1.14.1/metal-installer-amd64.tar
    ");
    site.write("site.tar", fs::read(home.path("site.tar")).unwrap()).write("talforge.lock", home.read("talforge.lock"));

    let requests = factory.requests().len();
    site.run("image pull --offline").failed().says("is not in the cache");
    site.run("image bundle --load site.tar").ok();
    site.run("image pull --offline").ok();
    assert!(fs::read(site.path("images/talos-v1.14.1-37656798-aws-arm64.raw")).unwrap() == disk());
    assert_eq!((factory.requests().len(), site.read("talforge.lock")), (requests, home.read("talforge.lock")));
}

#[test]
fn registering_installers_says_when_configs_must_be_rendered_again() {
    let factory = SimulatedFactory::with(Behaviour { owner: Some("ops".into()), ..Behaviour::default() });
    let sandbox = project(&factory);
    let register = || {
        let project = Project::load(sandbox.dir(), Default::default()).unwrap();
        let options = Options { lock: Some(sandbox.path("talforge.lock")), ..Options::default() };
        let store = Store::open(options, talforge_boot::silent()).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(store.register_installers(&project.nodes)).unwrap()
    };
    assert!(register(), "the factory's ids are new");
    assert!(!register(), "they are pinned");
    assert_eq!(factory.registered().len(), 2);
}
