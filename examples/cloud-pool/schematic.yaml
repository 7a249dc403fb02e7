customization:
  systemExtensions:
    officialExtensions: [siderolabs/ecr-credential-provider]
