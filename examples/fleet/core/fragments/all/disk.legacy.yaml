# talforge: unless unattended-install
machine:
  install:
    diskSelector:
      type: nvme
