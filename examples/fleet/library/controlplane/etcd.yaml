cluster:
  etcd:
    extraArgs:
      quota-backend-bytes: "8589934592"
