format: 1
name: shop
endpoint: https://api.shop.example.com:6443
talos: v1.14.1
contract: v1.14
kubernetes: v1.35.4
# A cloud image is already installed, so there is no disk. AWS names the machines.
platform: aws
schematic: schematic.yaml

groups:
  spot:
    arch: arm64

nodes:
  - {name: cp-a, role: controlplane, address: 10.30.1.11}
  - {name: cp-b, role: controlplane, address: 10.30.2.11}
  - {name: cp-c, role: controlplane, address: 10.30.3.11}
  # `talforge userdata -n general` gives the user data for a launch template.
  - {name: general, role: worker, pool: true}
  - {name: spot, role: worker, pool: true, groups: [spot]}
