# What a tag publishes, apart from the container image and the Homebrew formula. docs/install.md describes it.
version: 2
project_name: talforge
dist: target/goreleaser

before:
  hooks:
    - release/prepare {{ .Env.GITHUB_SERVER_URL }}/{{ .Env.GITHUB_REPOSITORY }}/releases/download/{{ .Tag }}

builds:
  # Zig brings musl and a C compiler for both processors.
  - id: linux
    builder: rust
    command: zigbuild
    flags: &flags [--release, --locked, --package=talforge-cli]
    targets: [x86_64-unknown-linux-musl, aarch64-unknown-linux-musl]
  # With Apple's compiler and MinGW.
  - id: others
    builder: rust
    command: build
    flags: *flags
    targets: [x86_64-apple-darwin, aarch64-apple-darwin, x86_64-pc-windows-gnu]

archives:
  # The names of `cargo xtask dist`, which the install script goes by.
  - name_template: >-
      talforge-{{ .Version }}-{{ index (split .Target "-") 0 }}-{{ replace .Os "darwin" "macos" }}
    wrap_in_directory: true
    formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    files:
      - {src: target/release-files/contents, dst: .}

checksum:
  name_template: checksums.txt
  extra_files: &script
    - glob: target/release-files/install.sh

release:
  prerelease: auto
  extra_files: *script

changelog:
  use: github-native
