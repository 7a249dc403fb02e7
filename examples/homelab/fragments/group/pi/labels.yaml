apiVersion: v1alpha1
kind: KubeNodeConfig
labels:
  example.com/board: raspberry-pi
