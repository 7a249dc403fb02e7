format: 1
name: edge
endpoint: https://edge.example.com:6443
talos: v1.12.6
contract: v1.12
kubernetes: v1.34.1
fragments: [../library, fragments]
disk: /dev/sda
vars: {mirror: "https://mirror.edge.example.com", zone: depot}

groups:
  # Machines in shops are behind NAT, and are reached through the control plane.
  shop:
    via: [depot-1]
    vars: {zone: shops}

nodes:
  - {name: depot-1, role: controlplane, address: 10.20.0.11}
  - {name: shop-1, role: worker, address: 10.21.1.10, groups: [shop]}
  - {name: shop-2, role: worker, address: 10.21.2.10, groups: [shop], talos: v1.11.6, contract: v1.11, kubernetes: v1.33.6}
