#!/bin/sh
# Installs talforge for this user on Linux or macOS, from an archive whose checksum it has verified.
#
#   TALFORGE_INSTALL_DIR   where the binary goes; by default ~/.local/bin
#   TALFORGE_RELEASE_URL   the folder with a release's files, such as a mirror; by default this script's own release
set -eu

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" > /dev/null
}

download() {
    if has curl; then
        curl --fail --silent --show-error --location --proto-redir =https --retry 3 --output "$work/$1" "$release/$1"
    elif has wget; then
        wget -q -O "$work/$1" "$release/$1"
    else
        fail 'this needs curl or wget'
    fi || fail "cannot download $1"
}

sha256() {
    if has sha256sum; then
        sha256sum
    elif has shasum; then
        shasum -a 256
    else
        fail 'this needs sha256sum or shasum'
    fi
}

main() {
    # A release fills in its own address.
    release=${TALFORGE_RELEASE_URL:-'@RELEASE_URL@'}
    case $release in
        @*) fail 'this copy of the script belongs to no release; name one with TALFORGE_RELEASE_URL' ;;
    esac
    folder=${TALFORGE_INSTALL_DIR:-$HOME/.local/bin}
    case $(uname -s) in
        Linux) system=linux ;;
        Darwin) system=macos ;;
        *) fail "this script is for Linux and macOS, not $(uname -s); on Windows, unpack the release's .zip" ;;
    esac
    case $(uname -m) in
        x86_64 | amd64) processor=x86_64 ;;
        aarch64 | arm64) processor=aarch64 ;;
        *) fail "there is no release for $(uname -m); build talforge from source" ;;
    esac
    [ ! -d "$folder/talforge" ] || fail "$folder/talforge is a folder"

    # Beside the target, so that the last step is a rename, and since /tmp may forbid running programs.
    work=$(mkdir -p "$folder" && mktemp -d "$folder/.talforge-install.XXXXXX") ||
        fail "cannot write to $folder; name another folder with TALFORGE_INSTALL_DIR"
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM

    download checksums.txt
    line=$(grep -E "^[0-9a-f]{64}  talforge-[0-9A-Za-z.+-]+-$processor-$system\.tar\.gz\$" "$work/checksums.txt") ||
        fail "the release has no archive for $system on $processor"
    archive=${line##* }
    download "$archive"
    found=$(sha256 < "$work/$archive")
    [ "${found%% *}  $archive" = "$line" ] || fail "$archive does not match its checksum, so nothing was installed"

    binary=${archive%.tar.gz}/talforge
    tar -xzof - -C "$work" "$binary" < "$work/$archive"
    version=$("$work/$binary" --version) || fail 'the binary does not run on this computer, so nothing was installed'
    mv -f "$work/$binary" "$folder/talforge"
    echo "Installed $version as $folder/talforge"
    case :$PATH: in
        *:"$folder":*) ;;
        *) echo "Add $folder to your PATH to run it by its name." ;;
    esac
}

# Last, so that a download that is cut short runs nothing.
main
