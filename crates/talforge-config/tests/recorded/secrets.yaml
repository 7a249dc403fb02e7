# A secrets bundle with no secret in it. Rendering only copies these values, so each is just its own name.
cluster:
  id: cluster-id
  secret: cluster-secret
secrets:
  bootstraptoken: bootstrap-token
  secretboxencryptionsecret: secretbox-secret
trustdinfo:
  token: trustd-token
certs:
  etcd:
    crt: ZXRjZC5jcnQ=
    key: ZXRjZC5rZXk=
  k8s:
    crt: azhzLmNydA==
    key: azhzLmtleQ==
  k8saggregator:
    crt: azhzYWdncmVnYXRvci5jcnQ=
    key: azhzYWdncmVnYXRvci5rZXk=
  k8sserviceaccount:
    key: azhzc2VydmljZWFjY291bnQua2V5
  os:
    crt: b3MuY3J0
    key: b3Mua2V5
