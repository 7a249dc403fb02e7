name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true
env:
  CARGO_INCREMENTAL: 0
  # The oldest Rust that the README promises.
  RUSTUP_TOOLCHAIN: 1.95.0
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: rustup toolchain install --profile minimal ${{ env.RUSTUP_TOOLCHAIN }}
      - run: cargo test --workspace --locked --no-fail-fast

  # The toolchains of a release, which the job above does not use.
  cross:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: rustup toolchain install --profile minimal --component clippy "$RUSTUP_TOOLCHAIN"
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends gcc-mingw-w64-x86-64 qemu-user wine wine64
      - run: python3 -m venv "$RUNNER_TEMP/zig" && "$RUNNER_TEMP/zig/bin/pip" install -r release/requirements.txt
      - run: PATH=$RUNNER_TEMP/zig/bin:$PATH .ci/cross
