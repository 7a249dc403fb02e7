name: release
on:
  push:
    tags: ["v[0-9]*"]
permissions: {}
jobs:
  archives:
    # Only a Mac has the SDK that the binaries for macOS are linked against.
    runs-on: macos-latest
    timeout-minutes: 180
    permissions:
      contents: write
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {fetch-depth: 0, persist-credentials: false}
      - name: Hold the tag to the version in Cargo.toml
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install the compilers
        run: |
          rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
          brew install mingw-w64
          python3 -m venv "$RUNNER_TEMP/zig"
          "$RUNNER_TEMP/zig/bin/pip" install -r release/requirements.txt
          echo "$RUNNER_TEMP/zig/bin" >> "$GITHUB_PATH"
      - uses: goreleaser/goreleaser-action@f06c13b6b1a9625abc9e6e439d9c05a8f2190e94 # v7.2.3
        with:
          # .ci/install has the same, so that .ci/run checks the config with the version that reads it.
          version: v2.11.2
          args: release --clean --timeout 170m
        env:
          GITHUB_TOKEN: ${{ github.token }}

  formula:
    needs: archives
    if: ${{ !contains(github.ref_name, '-') }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    env:
      # A condition cannot read a secret.
      HAS_TAP: ${{ secrets.HOMEBREW_TAP_TOKEN != '' }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - if: env.HAS_TAP == 'true'
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ github.repository_owner }}/homebrew-tap
          token: ${{ secrets.HOMEBREW_TAP_TOKEN }}
          path: tap
      - if: env.HAS_TAP == 'true'
        name: Write the formula and push it
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download "$GITHUB_REF_NAME" --pattern checksums.txt
          mkdir -p tap/Formula
          release/formula "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "${GITHUB_REF_NAME#v}" checksums.txt > tap/Formula/talforge.rb
          cd tap
          git add Formula
          git -c user.name="$GITHUB_ACTOR" -c user.email="$GITHUB_ACTOR_ID+$GITHUB_ACTOR@users.noreply.github.com" \
            commit --message "talforge ${GITHUB_REF_NAME#v}"
          git push

  # A job of its own, since the Macs have no Docker.
  image:
    needs: archives
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - name: Take the binaries from the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download "$GITHUB_REF_NAME" --dir context --pattern '*-linux.tar.gz' --pattern checksums.txt
          cd context
          sha256sum --check --ignore-missing checksums.txt
          mkdir amd64 arm64
          tar -xzf talforge-*-x86_64-linux.tar.gz --strip-components 1 -C amd64
          tar -xzf talforge-*-aarch64-linux.tar.gz --strip-components 1 -C arm64
      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
      - uses: docker/setup-buildx-action@37fe631027851001ddb9b187196cc803df7f5f0e # v4.3.0
      - uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build the image, try it and push it
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          build=(docker buildx build --file release/Dockerfile context)
          "${build[@]}" --load --tag trial
          docker run --rm trial demo

          tags=(--tag "$image:$version")
          if [[ $version != *-* ]]; then tags+=(--tag "$image:latest"); fi
          "${build[@]}" --platform linux/amd64,linux/arm64 --push "${tags[@]}" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
