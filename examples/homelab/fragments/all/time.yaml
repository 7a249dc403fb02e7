apiVersion: v1alpha1
kind: TimeSyncConfig
ntp:
  servers: [pool.ntp.org]
