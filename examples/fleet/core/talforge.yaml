format: 1
name: core
endpoint: https://core.example.com:6443
talos: v1.14.1
contract: v1.14
kubernetes: v1.35.4
fragments: [../library, fragments]
maxUnavailable: 2
vars: {mirror: "https://mirror.core.example.com"}

nodes:
  - {name: cp-a, role: controlplane, address: 10.10.1.11, vars: {zone: a}}
  - {name: cp-b, role: controlplane, address: 10.10.2.11, vars: {zone: b}}
  - {name: cp-c, role: controlplane, address: 10.10.3.11, vars: {zone: c}}
  - {name: work-a, role: worker, address: 10.10.1.21, vars: {zone: a}}
  - {name: work-b, role: worker, address: 10.10.2.21, vars: {zone: b}, talos: v1.13.9, contract: v1.13}
