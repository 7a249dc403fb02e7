# Patches that talforge must merge as Talos does. After a change here, `cargo xtask answers` asks Talos again.
#
# Every release gets every case, on its own contract unless the case names one. A release that lacks a case's kinds
# must refuse it.
releases: [v1.11.6, v1.12.6, v1.14.1]

base:
  name: example
  endpoint: https://10.0.0.10:6443
  kubernetes: 1.33.0
  disk: /dev/sda
  image: example.com/installer:latest

cases:
  control-plane-base: {role: controlplane, patches: []}
  worker-base: {role: worker, patches: []}

  lists-append-and-maps-merge:
    role: worker
    patches:
      - |
        machine:
          certSANs: [a.example.com]
          sysctls: {vm.swappiness: "10", net.core.somaxconn: "1024"}
      - |
        machine:
          certSANs: [b.example.com, a.example.com]
          sysctls: {vm.swappiness: "0"}

  interfaces-and-vlans-merge-by-key:
    role: worker
    contract: v1.11
    patches:
      - |
        machine:
          network:
            interfaces:
              - interface: eth0
                addresses: [10.0.0.21/24]
                vlans: [{vlanId: 100, mtu: 1400}]
              - deviceSelector: {driver: igb}
                dhcp: true
      - |
        machine:
          network:
            interfaces:
              - deviceSelector: {driver: igb}
                mtu: 9000
              - interface: eth0
                addresses: [10.0.0.22/24]
                vlans: [{vlanId: 200}, {vlanId: 100, dhcp: true}]
              - interface: eth1

  admission-plugins-merge-by-name:
    role: controlplane
    contract: v1.11
    patches:
      - |
        cluster:
          apiServer:
            admissionControl:
              - name: PodSecurity
                configuration:
                  defaults: {enforce: restricted}
                  exemptions: {namespaces: [storage]}

  subnets-and-the-audit-policy-are-replaced:
    role: controlplane
    contract: v1.11
    patches:
      - |
        cluster:
          network:
            podSubnets: [172.16.0.0/16]
          apiServer:
            auditPolicy:
              kind: Policy
              rules: [{level: None}]

  zero-values-replace-nothing:
    role: worker
    contract: v1.11
    patches:
      - |
        machine:
          certSANs: [a.example.com]
          env: {EMPTIED: a}
          network:
            interfaces: [{interface: eth0, mtu: 9000}]
      - |
        machine:
          certSANs: []
          env: {EMPTIED: ""}
          network:
            interfaces: [{interface: eth0, mtu: 0}]
          install: {disk: "", image: null}
          # False is the exception.
          features:
            kubePrism: {enabled: false}

  a-certificate-without-its-key-erases-the-key:
    role: controlplane
    patches:
      - |
        machine:
          ca: {crt: b3RoZXI=}

  deletes-take-fields-keys-and-items:
    role: controlplane
    contract: v1.11
    patches:
      - |
        machine:
          env: {KEPT: a, DELETED: b}
      - |
        machine:
          env:
            DELETED: {$patch: delete}
          features:
            hostDNS: {$patch: delete}
        cluster:
          apiServer:
            admissionControl:
              - name: PodSecurity
                $patch: delete

  documents-merge-by-kind-and-name:
    role: worker
    patches:
      - |
        apiVersion: v1alpha1
        kind: ExtensionServiceConfig
        name: ups
        environment: [A=1]
        configFiles: [{mountPath: /etc/ups.conf, content: first}]
        ---
        apiVersion: v1alpha1
        kind: ExtensionServiceConfig
        name: deleted
      - |
        apiVersion: v1alpha1
        kind: ExtensionServiceConfig
        name: vpn
        ---
        apiVersion: v1alpha1
        kind: ExtensionServiceConfig
        name: ups
        environment: [B=2]
        configFiles: [{mountPath: /etc/ups.conf, content: second}]
        ---
        apiVersion: v1alpha1
        kind: ExtensionServiceConfig
        name: deleted
        $patch: delete

  network-documents:
    role: worker
    patches:
      - |
        apiVersion: v1alpha1
        kind: HostnameConfig
        auto: "off"
        hostname: worker-1
        ---
        apiVersion: v1alpha1
        kind: LinkConfig
        name: eth0
        addresses: [{address: "FD00:0::21/64"}]
      - |
        apiVersion: v1alpha1
        kind: LinkConfig
        name: eth0
        mtu: 9000

  kubernetes-documents:
    role: controlplane
    patches:
      - |
        apiVersion: v1alpha1
        kind: KubeNetworkConfig
        podSubnets: [172.16.0.0/16]
        serviceSubnets: [172.17.0.0/16]
        ---
        apiVersion: v1alpha1
        kind: KubeAPIServerConfig
        extraArgs: {v: 2, service-account-issuer: [https://a.example.com, https://b.example.com]}
        ---
        apiVersion: v1alpha1
        kind: KubeFlannelCNIConfig
        $patch: delete

  scalars-print-as-go-yaml-prints-them:
    role: worker
    patches:
      - |
        machine:
          env: {k10: "yes", k9: 1.10, k1: "12:30"}
          time: {bootTimeout: 90s}
          files:
            - path: /var/example
              op: create
              permissions: 0644
              content: |
                two
                lines

  json-patch:
    role: controlplane
    contract: v1.11
    patches:
      - |
        - {op: replace, path: /machine/install/disk, value: /dev/nvme0n1}
        - {op: add, path: /machine/certSANs/-, value: a.example.com}
        - {op: copy, from: /machine/certSANs/0, path: /cluster/apiServer/certSANs/0}
        - {op: remove, path: /machine/nodeLabels/node.kubernetes.io~1exclude-from-external-load-balancers}

  json-patch-is-refused-beside-other-documents:
    role: worker
    patches:
      - |
        - {op: add, path: /machine/certSANs/-, value: a.example.com}

  deleting-a-missing-key-is-refused:
    role: worker
    patches:
      - |
        machine:
          env:
            MISSING: {$patch: delete}
