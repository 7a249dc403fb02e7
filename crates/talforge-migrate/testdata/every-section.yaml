machine:
  network:
    nameservers: [10.0.0.1]
    searchDomains: [lab.example]
    disableSearchDomain: true
    extraHostEntries: [{ip: 10.0.0.5, aliases: [nas]}]
    kubespan: {enabled: true, mtu: 1400, filters: {endpoints: [10.0.0.0/8]}}
  time: {disabled: false, servers: [ntp.example], bootTimeout: 2m}
  env: {http_proxy: "http://proxy.example"}
  registries:
    mirrors:
      docker.io: {endpoints: ["https://mirror.example/v2/docker"], overridePath: true, skipFallback: true}
    config:
      mirror.example: {auth: {username: lab, password: example}, tls: {insecureSkipVerify: true}}
  install:
    diskSelector: {size: "> 100GB", type: ssd, serial: "S1*"}
    image: example.com/installer:v1.14.1
  systemDiskEncryption:
    ephemeral: {provider: luks2, keys: [{slot: 1, tpm: {}}]}
  sysctls: {vm.swappiness: "1"}
  sysfs: {kernel.mm.ksm.run: "1"}
  kernel: {modules: [{name: nbd, parameters: [max_part=8]}]}
  udev: {rules: ['KERNEL=="sda", MODE="0660"']}
  baseRuntimeSpecOverrides: {process: {oomScoreAdj: 5}}
  files:
    - {path: /etc/cri/conf.d/20-customization.part, op: create, content: "[metrics]\n"}
    - {path: /var/lab, op: create, permissions: 0o600, content: stays}
  features:
    hostDNS: {enabled: true, resolveMemberNames: true}
    kubePrism: {port: 7446}
    imageCache: {localEnabled: true}
  nodeLabels: {zone: north}
  nodeAnnotations: {note: x}
  nodeTaints: {special: "true:NoSchedule"}
  kubelet:
    clusterDNS: [10.96.0.9]
    extraArgs: {rotate-server-certificates: true}
    extraConfig: {maxPods: 200}
    credentialProviderConfig: {providers: [{name: ecr}]}
    registerWithFQDN: true
    nodeIP: {validSubnets: [10.0.0.0/24]}
  pods: [{apiVersion: v1, kind: Pod, metadata: {name: web}}]
  controlPlane: {scheduler: {disabled: true}}
cluster:
  clusterName: other
  controlPlane: {endpoint: "https://other.example:6443", localAPIServerPort: 6444}
  allowSchedulingOnControlPlanes: true
  discovery: {registries: {service: {endpoint: "https://discovery.example/"}}}
  network:
    dnsDomain: lab.local
    podSubnets: [10.42.0.0/16]
    cni: {name: custom, urls: ["https://cni.example/v1/Install.yaml"]}
  apiServer:
    certSANs: [api.example]
    extraArgs: {feature-gates: A=true}
    env: {A: b}
    resources: {requests: {cpu: 1}}
    admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [storage]}}}]
    auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}
    authorizationConfig: [{name: hook, type: Webhook, webhook: {timeout: 3s}}]
  controllerManager: {extraArgs: {bind-address: 0.0.0.0}}
  scheduler: {config: {percentageOfNodesToScore: 50}}
  proxy: {mode: ipvs}
  coreDNS: {disabled: true}
  inlineManifests: [{name: space, contents: "\napiVersion: v1\nkind: Namespace\n"}]
