customization:
  extraKernelArgs: [net.ifnames=0]
  systemExtensions:
    officialExtensions:
      - siderolabs/intel-ucode
      - siderolabs/iscsi-tools
