format: 1
name: cilium
endpoint: https://10.0.0.10:6443
talos: v1.14.1
contract: v1.14
kubernetes: v1.35.4
disk: /dev/sda

rollout:
  hooks:
    # A hook may run twice, which `upgrade --install` bears and `install` does not.
    afterBootstrap:
      - run: [helm, upgrade, --install, cilium, cilium, --repo, "https://helm.cilium.io", --version, 1.19.3,
              --namespace, kube-system, --values, cilium-values.yaml]

nodes:
  - {name: cp-1, role: controlplane, address: 10.0.0.11}
  - {name: cp-2, role: controlplane, address: 10.0.0.12}
  - {name: cp-3, role: controlplane, address: 10.0.0.13}
  - {name: worker-1, role: worker, address: 10.0.0.21}
  - {name: worker-2, role: worker, address: 10.0.0.22}
