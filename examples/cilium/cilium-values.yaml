# Without kube-proxy, the API server's Service does not work until Cilium runs. So Cilium goes through KubePrism, which
# Talos runs on every node.
kubeProxyReplacement: true
k8sServiceHost: localhost
k8sServicePort: 7445

# Kubernetes gives each Node its range of pod addresses.
ipam:
  mode: kubernetes

# Talos has mounted the cgroup hierarchy already.
cgroup:
  hostRoot: /sys/fs/cgroup
  autoMount:
    enabled: false

# The chart asks for SYS_MODULE too, which Talos gives to no pod.
securityContext:
  capabilities:
    ciliumAgent: [CHOWN, DAC_OVERRIDE, FOWNER, IPC_LOCK, KILL, NET_ADMIN, NET_RAW, SETGID, SETUID, SYS_ADMIN, SYS_RESOURCE]
    cleanCiliumState: [NET_ADMIN, SYS_ADMIN, SYS_RESOURCE]
