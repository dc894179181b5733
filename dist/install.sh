#!/bin/sh
# Installs argoboot from a release, after checking the archive against its checksum.
#   ARGOBOOT_RELEASE_URL  Where the release's files are. A published copy of this script knows its own.
#   ARGOBOOT_SHA256       The archive's checksum. Default: the one in the release's SHA256SUMS.
#   ARGOBOOT_INSTALL_DIR  Default: ~/.local/bin
set -eu

published_at=""

fail() {
  echo "error: $1" >&2
  exit 1
}

download() {
  curl -fsSL --retry 3 --proto-redir =https -o "$work/$1" "${url%/}/$1" || fail "can't download $1 from $url"
}

# In a function, so that a download that is cut short runs nothing.
main() {
  url="${ARGOBOOT_RELEASE_URL:-$published_at}"
  case "$url" in
    https://* | http://127.0.0.1:*) ;;
    *) fail "set ARGOBOOT_RELEASE_URL to the https:// address of a release's files" ;;
  esac
  case "$(uname -m)" in
    x86_64 | amd64) processor=x86_64 ;;
    aarch64 | arm64) processor=aarch64 ;;
    *) fail "there is no build for $(uname -m)" ;;
  esac
  case "$(uname -s)" in
    Linux) archive="argoboot-$processor-unknown-linux-musl.tar.gz" checksum="sha256sum" ;;
    Darwin) archive="argoboot-$processor-apple-darwin.tar.gz" checksum="shasum -a 256" ;;
    *) fail "there is no build for $(uname -s)" ;;
  esac

  work="$(mktemp -d)"
  trap 'rm -rf "$work"' EXIT
  download "$archive"
  wanted="${ARGOBOOT_SHA256:-}"
  if [ -z "$wanted" ]; then
    download SHA256SUMS
    wanted="$(awk -v name="$archive" '$2 == name { print $1 }' "$work/SHA256SUMS")"
  fi
  found="$($checksum < "$work/$archive" | cut -d ' ' -f 1)"
  [ "$found" = "$wanted" ] || fail "$archive doesn't match its checksum, so nothing was installed"

  folder="${ARGOBOOT_INSTALL_DIR:-$HOME/.local/bin}"
  tar -xzf "$work/$archive" -C "$work" argoboot
  mkdir -p "$folder"
  install -m 755 "$work/argoboot" "$folder/argoboot"
  echo "Installed $("$folder/argoboot" --version) in $folder"
}

main
