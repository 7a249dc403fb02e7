apiVersion: v1alpha1
kind: KubeNodeConfig
taints:
  example.com/spot: "true:NoSchedule"
