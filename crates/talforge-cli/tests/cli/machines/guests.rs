//! Real QEMU guests boot from `serve`, beside a dnsmasq on another host that hands out the addresses.

use std::net::UdpSocket;
use std::process::Command;

use talforge_boot::simulated::SimulatedFactory;

use super::lab::{guest_file, isolated, shell};
use super::{Background, PATIENCE, project, simulate};
use crate::support::Sandbox;

const NETWORK: &str = "
mount -t tmpfs tmpfs /run
ip netns add site
for link in br0 other; do ip link add $link type bridge; ip link set $link up; done
ip address add 10.77.0.2/24 dev br0
ip address add 10.78.0.2/24 dev other
ip link add uplink master br0 up type veth peer name eth0 netns site
ip -n site address add 10.77.0.1/24 dev eth0
ip -n site link set eth0 up
for tap in 1 2 3 4; do ip tuntap add tap$tap mode tap; ip link set tap$tap master br0 up; done
ip netns exec site dnsmasq --conf-file=/dev/null --port=0 --user=root --no-ping --dhcp-leasefile=/run/leases \
    --dhcp-range=10.77.0.100,10.77.0.199 >/dev/null 2>&1";

const UUID: &str = "4c4c4544-0042-3510-8054-b4c04f4b4d32";
/// With every word that iPXE would take for its own.
const ARGUMENTS: &str = "talos.platform=metal console=ttyS0 quiet || shell ; #hash end\\";
const UEFI: &str = "-drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE.fd";

fn guest(sandbox: &Sandbox, number: u8, card: &str, more: &str) -> Background {
    let arguments = format!(
        "-machine q35,accel=tcg -m 384 -nodefaults -display none -serial stdio -no-reboot {more} \
         -netdev tap,id=net,ifname=tap{number},script=no,downscript=no \
         -device virtio-net-pci,netdev=net,mac=52:54:00:00:00:0{number},bootindex=1{card}"
    );
    Background::start(Command::new("qemu-system-x86_64").args(arguments.split_whitespace()).current_dir(sandbox.dir()))
}

/// Asks on the other interface first, so an answer there would be the first to come.
fn only_the_named_interface_is_answered() {
    let replies = UdpSocket::bind("255.255.255.255:68").unwrap();
    replies.set_read_timeout(Some(PATIENCE)).unwrap();
    for (transaction, source) in [(1, "10.78.0.2:0"), (2, "10.77.0.2:0")] {
        let head = [&[1, 1, 6, 0, transaction][..], &[0; 23], &[0x52, 0x54, 0, 0, 0, 1], &[0; 202]].concat();
        let options = b"\x63\x82\x53\x63\x35\x01\x01\x3c\x09PXEClient\x5d\x02\0\0\xff";
        let socket = UdpSocket::bind(source).unwrap();
        socket.set_broadcast(true).unwrap();
        socket.send_to(&[&head[..], options].concat(), "255.255.255.255:67").unwrap();
    }
    let mut reply = [0; 1500];
    while !reply[108..].starts_with(b"undionly.kpxe\0") {
        replies.recv(&mut reply).unwrap();
    }
    assert_eq!(reply[4], 2);
}

#[test]
#[ignore = "needs root, QEMU, OVMF, iPXE, dnsmasq and .ci/install-boot-tools"]
fn real_guests_boot_from_the_network_under_bios_and_uefi() {
    isolated(module_path!(), "real_guests_boot_from_the_network_under_bios_and_uefi", || {
        shell(NETWORK);
        let factory = SimulatedFactory::start();
        factory.serve("kernel-amd64", guest_file("kernel"));
        factory.serve("initramfs-amd64.xz", guest_file("initramfs.xz"));
        factory.serve("cmdline-metal-amd64", ARGUMENTS);
        let (simulator, runtime) = simulate(|_| ());
        let nodes = format!(
            "nodes:
  - {{name: bios, role: worker, mac: '52:54:00:00:00:01'}}
  - {{name: uefi, role: worker, uuid: {UUID}}}
  - {{name: no-ipxe, role: worker, mac: '52:54:00:00:00:03'}}
  - {{name: cp-1, role: controlplane, mac: '52:54:00:00:00:04', address: '{}'}}",
            simulator.node("cp-1").address()
        );
        let sandbox = project(&factory, &nodes);
        runtime.block_on(simulator.provision(&[("cp-1", sandbox.run("render -n cp-1").ok().stdout)])).unwrap();
        sandbox.write("disk.raw.xz", guest_file("disk.raw.xz"));
        shell(&format!("xz -d {}", sandbox.path("disk.raw.xz").display()));

        let mut server = Background::talforge(&sandbox, "serve --interface br0 --configs");
        server.wait_for("Serving 4 machines on br0");
        only_the_named_interface_is_answered();

        let boots = |node: &str, mut guest: Background| {
            let expected = format!("initrd=initramfs.xz {ARGUMENTS} talos.config=http://10.77.0.2:8080/config/");
            let arguments = guest.wait_for("guest-arguments: ");
            assert!(arguments.contains(&expected), "{node}: {arguments}");
            sandbox.write(node, sandbox.run(&format!("render -n {node}")).ok().stdout);
            let digest = shell(&format!("sha256sum < {}", sandbox.path(node).display()));
            assert_eq!(guest.wait_for("guest-config: "), format!("guest-config: {}", digest.trim_end()));
            guest.wait_for("guest-config-again: refused");
        };
        boots("bios", guest(&sandbox, 1, "", ""));
        boots("uefi", guest(&sandbox, 2, "", &format!("{UEFI} -uuid {UUID}")));
        // With no ROM on the card, the firmware's own PXE client confirms on port 4011 and loads iPXE by TFTP.
        boots("no-ipxe", guest(&sandbox, 3, ",romfile=", UEFI));
        server.wait_for("no-ipxe: offered iPXE for UEFI on amd64");

        let disk = "-drive id=disk,if=none,format=raw,file=disk.raw -device virtio-blk-pci,drive=disk,bootindex=2";
        assert!(guest(&sandbox, 4, "", disk).wait_for("guest-arguments: ").contains("booted=disk"));
        server.wait_for("cp-1: already installed, booting from disk");
    });
}
