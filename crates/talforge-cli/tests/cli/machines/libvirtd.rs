//! `vm` and `up` against a real libvirtd.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};

use talforge_boot::simulated::SimulatedFactory;
use talforge_sim::Kubernetes;

use super::lab::{guest_file, isolated, shell};
use super::{Background, PATIENCE, get, project, simulate};
use crate::support::{Output, Sandbox};

const SUBNET: &str = "192.168.122";
const SMALL: &str = "libvirt: {accelerator: qemu, cpus: 1, memory: 256MiB, diskSize: 1GiB}";

/// Gives the folder that holds its pool.
fn start_libvirtd(subnet: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    Output::of(Command::new("sh").args(["-c", include_str!("start-libvirtd.sh"), "sh"]).arg(folder.path()).arg(subnet))
        .ok();
    folder
}

fn virsh(arguments: &str) -> String {
    shell(&format!("virsh -q -c qemu:///system {arguments}")).trim().to_owned()
}

/// The domains, volumes and reservations that exist.
fn inventory() -> String {
    let volumes = virsh("vol-list default | awk '{ print $1 }'");
    let reserved = virsh("net-dumpxml default | grep -o '<host .*' || true");
    [virsh("list --all --name"), volumes, reserved].join("\n").trim().to_owned()
}

#[test]
#[ignore = "needs root, libvirtd, QEMU, dnsmasq and .ci/install-boot-tools"]
fn real_libvirtd_runs_a_guest_that_mounts_its_seed() {
    isolated(module_path!(), "real_libvirtd_runs_a_guest_that_mounts_its_seed", || {
        let factory = SimulatedFactory::start();
        factory.serve("nocloud-amd64.raw.xz", guest_file("disk.raw.xz"));
        let host = start_libvirtd(SUBNET);
        let sandbox =
            project(&factory, &format!("{SMALL}\nnodes: [{{name: cp-1, role: controlplane, platform: nocloud}}]"));
        // It shares port 67 with libvirt's dnsmasq, which has to go on giving leases.
        let mut server = Background::talforge(&sandbox, "serve --interface virbr0");
        server.wait_for("Serving");

        let created = sandbox.run("vm create --yes --json --timeout 10m").ok().json();
        let address = created["machines"][0]["address"].as_str().unwrap();
        let start = Instant::now();
        while get(&format!("http://{address}:80/meta-data")).is_err() && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(500));
        }
        let on_seed = |name| get(&format!("http://{address}:80/{name}")).unwrap().1;
        assert!(on_seed("user-data") == sandbox.run("render -n cp-1").ok().stdout);
        assert!(on_seed("meta-data").contains("local-hostname: cp-1\n"));

        let volume = |kind| host.path().join(format!("pool/lab-cp-1.talforge-{kind}")).metadata().unwrap();
        assert_eq!(volume("seed.iso").mode() & 0o777, 0o600);
        assert!(volume("disk.img").len() == 1 << 30 && volume("disk.img").blocks() * 512 < 100 << 20);

        let project = talforge_project::Project::load(sandbox.dir(), Default::default()).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let eject = || runtime.block_on(talforge_boot::libvirt::eject_seed(&project, &project.nodes[0])).unwrap();
        assert!(eject() && !eject());
        assert!(!(virsh("domblklist lab-cp-1") + &virsh("domblklist --inactive lab-cp-1")).contains("seed"));

        sandbox.run("vm create").ok().says("Nothing to do").prints(&format!("cp-1 {address}\n"));
        sandbox.run("vm destroy --yes").failed().says("--allow wipe");
        assert_eq!(virsh("domstate lab-cp-1"), "running");
        sandbox.run("vm destroy --yes --allow wipe").ok();
        assert_eq!(inventory(), "");
        assert!(!eject());
    });
}

#[test]
#[ignore = "needs root, libvirtd, QEMU, OVMF and dnsmasq"]
fn real_libvirtd_keeps_what_is_not_ours_and_nothing_half_made() {
    isolated(module_path!(), "real_libvirtd_keeps_what_is_not_ours_and_nothing_half_made", || {
        let (factory, host) = (SimulatedFactory::start(), start_libvirtd(SUBNET));
        let node = "{name: cp-1, role: controlplane, address: 192.168.122.50, libvirt: {firmware: uefi}}";
        let sandbox = project(&factory, &format!("{SMALL}\nnodes: [{node}]"));
        let define =
            |xml: String| virsh(&format!("define {}", sandbox.write("domain.xml", xml).path("domain.xml").display()));
        let (create, destroy) = ("vm create --yes", "vm destroy --yes --allow wipe");

        let strangers = host.path().join("pool/lab-cp-1.talforge-disk.img");
        std::fs::write(&strangers, "precious").unwrap();
        sandbox.run(create).failed().says("the volume lab-cp-1.talforge-disk.img exists, but talforge did not make it");
        sandbox.run(destroy).ok();
        assert_eq!(std::fs::read(&strangers).unwrap(), b"precious");
        virsh("vol-delete --pool default lab-cp-1.talforge-disk.img");

        let preview = sandbox.run("vm create --dry-run").ok().stdout;
        for unmarked in [preview.replace("urn:talforge", "urn:other"), preview.replace("cluster='lab'", "cluster='x'")]
        {
            define(unmarked);
            for command in [create, destroy] {
                sandbox.run(command).failed().says("the domain lab-cp-1 exists, but talforge did not make it for cp-1");
            }
            virsh("undefine --nvram lab-cp-1");
        }

        // No host has this much memory, so the very last step fails.
        sandbox.edit("talforge.yaml", "256MiB", "900000GiB");
        sandbox.run(create).failed().says("cannot create lab-cp-1 (nothing of it is left): virsh start failed");
        assert_eq!(inventory(), "");
        sandbox.edit("talforge.yaml", "900000GiB", "256MiB");

        // What a run leaves that is killed while it fills the disk.
        define(preview.replace("complete='true'", "complete='false'"));
        virsh("vol-create-as default lab-cp-1.talforge-disk.img 1M");
        sandbox.run(create).ok().says("first remove what an interrupted run left").prints("cp-1 192.168.122.50\n");
        virsh("destroy lab-cp-1");
        insta::assert_snapshot!(inventory(), @r"
        lab-cp-1
        lab-cp-1.talforge-boot.iso
        lab-cp-1.talforge-disk.img
        <host mac='52:54:00:40:74:ba' ip='192.168.122.50'/>
        ");
        assert!(!virsh("dumpxml lab-cp-1").contains(".ms.fd"));

        sandbox.run(create).ok().says("cp-1: start lab-cp-1");
        assert_eq!(virsh("domstate lab-cp-1"), "running");
        sandbox.run(destroy).ok();
        assert_eq!(inventory(), "");
    });
}

/// The guest boots nothing. A simulated node answers at its address instead, for which the network is on loopback.
#[test]
#[ignore = "needs root, libvirtd, QEMU and dnsmasq"]
fn real_libvirtd_gets_its_machine_from_init_and_up() {
    isolated(module_path!(), "real_libvirtd_gets_its_machine_from_init_and_up", || {
        let (factory, _host, sandbox) = (SimulatedFactory::start(), start_libvirtd("127.0.122"), Sandbox::new());
        shell("ip address add 127.0.122.11/32 dev lo");
        let _node = simulate(|options| {
            options.machines[0].address = "127.0.122.11:50000".parse().unwrap();
            options.kubernetes = Kubernetes::Simulated("127.0.122.11:6443".parse().unwrap());
        });
        sandbox.run("init --libvirt --name lab --controlplane cp-1").ok();
        sandbox.edit("talforge.yaml", SUBNET, "127.0.122");
        sandbox.edit(
            "talforge.yaml",
            "libvirt:\n",
            &format!("factory: {}\nlibvirt:\n  accelerator: qemu\n", factory.url()),
        );

        sandbox.run("up").failed().says("cp-1: create lab-cp-1").says("--yes");
        assert_eq!(inventory(), "");
        sandbox.run("up --yes").ok().says("reserve 127.0.122.11");
        assert_eq!(virsh("domstate lab-cp-1"), "running");

        sandbox.edit("talforge.yaml", ", address: 127.0.122.11", "");
        sandbox.run("up").ok().says("Nothing to do");
        sandbox.run("status").ok().prints("cp-1");
    });
}

#[test]
#[ignore = "needs virt-xml-validate"]
fn real_schema_accepts_every_kind_of_domain() {
    let nodes = "libvirt: {network: a&b}\nnodes:
  - {name: iso, role: controlplane}
  - {name: seeded, role: worker, platform: nocloud, libvirt: {firmware: uefi, accelerator: qemu}}
  - {name: signed, role: worker, secureboot: true, libvirt: {boot: image}}
  - {name: arm, role: worker, arch: arm64}";
    let sandbox = project(&SimulatedFactory::start(), nodes);
    for node in ["iso", "seeded", "signed", "arm"] {
        sandbox.write("domain.xml", sandbox.run(&format!("vm create --dry-run -n {node}")).ok().stdout);
        Output::of(sandbox.program("virt-xml-validate").args(["domain.xml", "domain"])).ok();
    }
}
