cluster:
  externalCloudProvider:
    enabled: true
---
apiVersion: v1alpha1
kind: KubeNodeConfig
registerWithFQDN: true
