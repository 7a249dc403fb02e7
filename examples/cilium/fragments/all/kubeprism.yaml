# This is the default. It is written out because `k8sServicePort` in cilium-values.yaml has to match it.
apiVersion: v1alpha1
kind: KubePrismConfig
port: 7445
