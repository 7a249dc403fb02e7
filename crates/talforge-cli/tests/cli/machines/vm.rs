//! What `vm` and `init --libvirt` do without a libvirt.

use talforge_boot::simulated::SimulatedFactory;

use super::project;
use crate::support::Sandbox;

#[test]
fn a_dry_run_needs_no_virsh_factory_or_secrets() {
    let factory = SimulatedFactory::start();
    let nodes = "libvirt: {cpus: 4, memory: 3GiB, network: lan}\nnodes:
  - {name: cp-1, role: controlplane, mac: '52:54:00:00:00:01'}
  - {name: cloud, role: worker, platform: nocloud, libvirt: {firmware: uefi}}
  - {name: real, role: worker, libvirt: false}";
    let mut sandbox = project(&factory, nodes);
    std::fs::remove_file(sandbox.path("secrets.yaml")).unwrap();
    sandbox.set_env("PATH", "/absent");

    let domain = sandbox.run("vm create --dry-run -n cp-1").ok().prints("<vcpu>4</vcpu>").prints(">3072</memory>");
    domain.prints("network='lan'").prints("<mac address='52:54:00:00:00:01'/>").prints("boot.iso").lacks("efi");
    sandbox.run("vm create --dry-run -n cloud").ok().prints("seed.iso").prints("firmware='efi'");
    assert_eq!(sandbox.run("vm create --dry-run --json").ok().json()["machines"].as_array().unwrap().len(), 2);
    assert_eq!(factory.requests().len(), 0);

    sandbox.run("vm create --dry-run -n real").failed().says("none of these nodes has a `libvirt` setting");
    sandbox.run("vm create --yes").failed().says("virsh is not installed");
}

#[test]
fn machines_that_could_not_boot_are_refused() {
    let nodes = "libvirt: {firmware: bios}\nnodes:
  - {name: pi, role: controlplane, arch: arm64}
  - {name: cloud, role: worker, platform: aws}
  - {name: odd, role: worker, mac: '53:54:00:00:00:01'}";
    insta::assert_snapshot!(project(&SimulatedFactory::start(), nodes).run("vm create --dry-run"), @r"
    exit: 1
    -- stderr
    error[libvirt]: arm64 and SecureBoot machines cannot boot from BIOS
     --> talforge.yaml:9:10
      |
    9 | libvirt: {firmware: bios}
      |          ^^^^^^^^^
      |
      = node: pi
      = help: set `firmware: uefi`

    error[libvirt]: a libvirt machine runs the platform metal or nocloud
      --> talforge.yaml:12:43
       |
    12 |   - {name: cloud, role: worker, platform: aws}
       |                                           ^^^
       |
       = node: cloud
       = help: set `libvirt: false` for this node

    error[libvirt]: this is a multicast address, which no network card can have
      --> talforge.yaml:13:36
       |
    13 |   - {name: odd, role: worker, mac: '53:54:00:00:00:01'}
       |                                    ^^^^^^^^^^^^^^^^^^^
       |
       = node: odd
       = help: start it with 52:54:00

    3 errors
    ");
}

#[test]
fn an_image_that_bios_cannot_start_is_refused_everywhere_and_secureboot_gets_a_tpm() {
    let sandbox =
        project(&SimulatedFactory::start(), "libvirt: true\nschematic: s.yaml\nnodes: [{name: a, role: controlplane}]");
    sandbox.write("s.yaml", "customization:\n  bootloader: sd-boot\n");
    for command in ["validate --strict", "image url", "image pull", "vm create --dry-run"] {
        sandbox.run(command).failed().says("s.yaml:2").says("firmware: uefi");
    }
    sandbox.edit("talforge.yaml", "libvirt: true", "libvirt: {firmware: uefi}");
    sandbox.run("vm create --dry-run").ok().lacks("<tpm");
    sandbox.edit("talforge.yaml", "libvirt: {firmware: uefi}", "libvirt: true\nsecureboot: true");
    sandbox.run("vm create --dry-run").ok().prints("<backend type='emulator' version='2.0'/>");
}

#[test]
fn init_writes_a_project_of_machines() {
    let sandbox = Sandbox::new();
    sandbox.run("init --libvirt --name lab --talos v1.14.1").ok().says("talforge up");
    insta::assert_snapshot!(sandbox.read("talforge.yaml"), @r"
    # yaml-language-server: $schema=talforge.schema.json
    format: 1
    name: lab
    endpoint: https://192.168.122.11:6443 # the Kubernetes API
    talos: v1.14.1 # the release that the nodes run
    contract: v1.14 # the config layout; it moves only through `talforge migrate`
    kubernetes: v1.37.0
    secrets: secrets.yaml
    disk: /dev/vda # Talos is installed here, and the disk is erased; `talforge discover` lists disks
    libvirt:
      uri: qemu:///system
      pool: default
      network: default # it has to hold the addresses below, which are then reserved in it
      cpus: 2
      memory: 3GiB
      diskSize: 20GiB
    nodes:
      - {name: cp-1, role: controlplane, address: 192.168.122.11}
      - {name: worker-1, role: worker, address: 192.168.122.12}
    ");
    sandbox.run("validate --strict").ok();
    sandbox.run("vm create --dry-run").ok().prints("<name>lab-cp-1</name>").prints("<name>lab-worker-1</name>");
}
