format: 1
name: homelab
endpoint: https://10.0.0.10:6443
talos: v1.14.1
contract: v1.14
kubernetes: v1.35.4
schematic: schematics/base.yaml
disk: /dev/sda

vars:
  gateway: 10.0.0.1
  link: eth0

groups:
  pi:
    arch: arm64
    schematic: schematics/pi.yaml
    disk: /dev/mmcblk0
    vars: {link: end0}

nodes:
  - {name: cp-1, role: controlplane, address: 10.0.0.11, mac: "52:54:00:00:00:11"}
  - {name: cp-2, role: controlplane, address: 10.0.0.12, mac: "52:54:00:00:00:12"}
  - {name: cp-3, role: controlplane, address: 10.0.0.13, mac: "52:54:00:00:00:13"}
  - {name: storage-1, role: worker, address: 10.0.0.21, disk: /dev/nvme0n1}
  - {name: pi-1, role: worker, address: 10.0.0.31, groups: [pi]}
