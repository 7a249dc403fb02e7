# For Talos v1.14, talhelper wrote the layout of v1.14.0-alpha.2: that of v1.13, with these parts as documents.
machine:
  features:
    hostDNS: {$$patch: delete}
cluster:
  network: {$$patch: delete}
  discovery: {$$patch: delete}
---
apiVersion: v1alpha1
kind: DiscoveryServiceConfig
name: default
endpoint: https://discovery.talos.dev/
---
apiVersion: v1alpha1
kind: ResolverConfig
hostDNS:
  enabled: true
  forwardKubeDNSToHost: true
---
apiVersion: v1alpha1
kind: FilesystemTrimConfig
interval: 168h0m0s
---
apiVersion: v1alpha1
kind: KubeNetworkConfig
dnsDomain: cluster.local
podSubnets: [10.244.0.0/16]
serviceSubnets: [10.96.0.0/12]
