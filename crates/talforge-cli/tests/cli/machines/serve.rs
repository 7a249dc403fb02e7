//! `serve --http-only` and `up --pxe`.

use talforge_boot::simulated::SimulatedFactory;
use talforge_sim::{Fault, Machine, Options};

use super::{Background, TALOS, get, project, simulate, word_after};
use crate::support::Sandbox;

const ON_LOOPBACK: &str = "--http-only --listen 127.0.0.1:0";
const NODES: &str = "nodes:
  - {name: cp-1, role: controlplane, mac: '52:54:00:00:00:01'}
  - {name: pi, role: worker, arch: arm64, uuid: 4c4c4544-0042-3510-8054-b4c04f4b4d32}
  - {name: signed, role: worker, secureboot: true, mac: '52:54:00:00:00:03'}
  - {name: cloud, role: worker, platform: nocloud}";

fn serve(sandbox: &Sandbox, command: &str) -> (Background, String) {
    let mut server = Background::talforge(sandbox, &format!("{command} {ON_LOOPBACK}"));
    let origin = word_after(&server.wait_for("Serving "), " at ").replace("/boot.ipxe", "");
    (server, origin)
}

fn text(url: &str) -> String {
    let (status, body) = get(url).unwrap();
    assert_eq!(status, 200, "{url}: {body}");
    body
}

#[test]
fn each_machine_gets_its_own_files_and_no_config() {
    let factory = SimulatedFactory::start();
    let sandbox = project(&factory, NODES);
    std::fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    let (mut server, origin) = serve(&sandbox, "serve");
    let queries = ["mac=52-54-00-00-00-01", "uuid=4C4C4544-0042-3510-8054-B4C04F4B4D32", "mac=52:54:00:00:00:03"];
    let scripts = queries.map(|query| text(&format!("{origin}/ipxe?{query}")));
    insta::assert_snapshot!(scripts.concat().replace(&origin, "ORIGIN"), @r"
    #!ipxe
    imgfree
    kernel ORIGIN/assets/cp-1/kernel initrd=initramfs.xz talos.platform=metal console=tty0 slab_nomerge pti=on
    initrd ORIGIN/assets/cp-1/initramfs.xz
    boot
    #!ipxe
    imgfree
    kernel ORIGIN/assets/pi/kernel initrd=initramfs.xz talos.platform=metal console=tty0 slab_nomerge pti=on
    initrd ORIGIN/assets/pi/initramfs.xz
    boot
    #!ipxe
    imgfree
    kernel ORIGIN/assets/signed/uki.efi
    boot
    ");
    for (script, asset) in scripts.iter().zip(["kernel-amd64", "kernel-arm64", "metal-amd64-secureboot-uki.efi"]) {
        assert_eq!(text(word_after(script, "kernel ")).as_bytes(), factory.content(asset).unwrap());
    }
    assert_eq!(get(&format!("{origin}/ipxe?mac=52:54:00:00:00:03&platform=pcbios")).unwrap().0, 404);
    server.wait_for("signed: left alone: it boots by BIOS");
    assert_eq!(get(&format!("{origin}/ipxe?mac=52:54:00:00:00:99")).unwrap().0, 404);
    server.wait_for("- {name: node-000099, role: worker, mac: \"52:54:00:00:00:99\"}");
    server.wait_for("cannot boot from the network");

    drop((server, factory));
    let (_server, origin) = serve(&sandbox, "serve --offline -n pi");
    assert_eq!(queries.map(|query| get(&format!("{origin}/ipxe?{query}")).unwrap().0), [404, 200, 404]);
}

#[test]
fn configs_are_served_once_to_metal_and_nocloud() {
    let factory = SimulatedFactory::start();
    let sandbox = project(&factory, NODES);
    let (mut server, origin) = serve(&sandbox, "serve --configs");
    server.wait_for("no config is served to this node: a SecureBoot image takes no kernel arguments");

    let metal = word_after(&text(&format!("{origin}/ipxe?mac=525400000001")), "talos.config=").to_owned();
    let serial = server.wait_for("cloud ds=nocloud-net;");
    let folder = word_after(&serial, ";s=").split(';').next().unwrap();
    assert!(text(&format!("{folder}meta-data")).contains("local-hostname: cloud"));
    for (node, url) in [("cp-1", metal), ("cloud", format!("{folder}user-data"))] {
        assert!(text(&url) == sandbox.run(&format!("render -n {node}")).ok().stdout);
        assert_eq!(get(&url).unwrap().0, 404);
        server.wait_for(&format!("{node}: config sent to 127.0.0.1"));
    }
}

#[test]
fn a_config_whose_url_grub_would_keep_goes_over_the_api_and_only_to_its_own_machine() {
    let (factory, (simulator, runtime)) = (SimulatedFactory::start(), simulate(|_| ()));
    let (node, _inside) = (simulator.node("cp-1"), runtime.enter());
    let (address, mac) = (node.address(), node.machine().mac);
    let entry = |name, mac: &str| {
        format!("{{name: {name}, role: controlplane, contract: v1.11, mac: '{mac}', maintenanceAddress: '{address}'}}")
    };
    let sandbox =
        project(&factory, &format!("nodes: [{}, {}]", entry("cp-1", &mac), entry("other", "52:54:00:00:00:99")));
    let (mut server, origin) = serve(&sandbox, "serve --configs");

    text(&format!("{origin}/ipxe?mac=525400000099"));
    server.wait_for("other: left alone: the machine at");
    let has_config = || node.state().busy || node.state().configured;
    assert!(!has_config());

    assert!(!text(&format!("{origin}/ipxe?mac={mac}")).contains("talos.config"));
    server.wait_for("cp-1: config sent to 127.0.0.1");
    assert!(has_config());
}

#[test]
fn up_serves_until_the_machine_is_installed_and_serve_then_sends_it_to_its_disk() {
    let (factory, (simulator, runtime)) = (SimulatedFactory::start(), simulate(|_| ()));
    let (node, _inside) = (simulator.node("cp-1"), runtime.enter());
    let (address, mac) = (node.address(), node.machine().mac);
    let sandbox =
        project(&factory, &format!("nodes: [{{name: cp-1, role: controlplane, address: '{address}', mac: '{mac}'}}]"));
    sandbox.edit("talforge.yaml", "https://10.0.0.10:6443", &simulator.endpoint());
    node.inject(Fault::PowerOff);

    let (mut up, origin) = serve(&sandbox, "up --yes --pxe");
    assert!(text(&format!("{origin}/ipxe?mac={mac}")).contains("talos.platform=metal"));
    node.heal();
    up.wait_for("Done.");
    assert!(up.child.wait().unwrap().success());

    let (mut server, origin) = serve(&sandbox, "serve");
    // On a loaded machine the first look at the node may time out.
    let scripts = std::iter::repeat_with(|| text(&format!("{origin}/ipxe?mac={mac}")));
    assert!(scripts.take(30).any(|script| script.ends_with("exit 1\n")));
    server.wait_for("cp-1: already installed");
}

#[test]
fn a_member_that_is_off_when_serving_starts_boots_from_its_disk() {
    let add_worker = |options: &mut Options| {
        options
            .machines
            .push(Machine { disks: vec!["/dev/vda".into()], ..Machine::new("worker", TALOS.parse().unwrap()) })
    };
    let (factory, (simulator, runtime)) = (SimulatedFactory::start(), simulate(add_worker));
    let [cp, worker] = ["cp-1", "worker"].map(|name| simulator.node(name).address());
    let nodes = format!(
        "nodes:
  - {{name: cp-1, role: controlplane, address: '{cp}'}}
  - {{name: worker, role: worker, address: '{worker}', mac: '52:54:00:00:00:02'}}"
    );
    let sandbox = project(&factory, &nodes);
    sandbox.edit("talforge.yaml", "https://10.0.0.10:6443", &simulator.endpoint());
    let configs = ["cp-1", "worker"].map(|name| (name, sandbox.run(&format!("render -n {name}")).ok().stdout));
    runtime.block_on(async {
        simulator.provision(&configs).await.unwrap();
        simulator.node("worker").inject(Fault::PowerOff);
    });

    let (mut server, origin) = serve(&sandbox, "serve");
    server.wait_for("worker: does not answer, but Kubernetes knows it");
    assert!(text(&format!("{origin}/ipxe?mac=525400000002")).ends_with("exit 1\n"));
}

#[test]
fn mistakes_are_told_before_anything_is_served() {
    let factory = SimulatedFactory::start();
    let sandbox = project(&factory, NODES);
    sandbox.run("serve").exits(2).says("name the interface to boot machines on, with --interface");
    sandbox.run("serve --interface absent0").exits(2).says("there is no interface absent0");
    sandbox.run("up --interface absent0").exits(2).says("--pxe");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("serve --http-only --listen {}", taken.local_addr().unwrap());
    sandbox.run(&listen).failed().says("--listen picks another port");
    sandbox.run(&format!("serve --offline {ON_LOOPBACK}")).failed().says("cannot get the boot files of cp-1");
    assert_eq!(factory.requests().len(), 0);
}
