#!/bin/sh
# dist/pack.sh BINARY TARGET FOLDER: writes the release archive for TARGET, and the checksums of all archives, to FOLDER.
set -eu
root="$(cd "$(dirname "$0")/.." && pwd)"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cp "$1" "$work/argoboot"
cp "$root/LICENSE" "$root/README.md" "$work"
mkdir -p "$3"
tar -czf "$3/argoboot-$2.tar.gz" -C "$work" argoboot LICENSE README.md
cd "$3"
if [ "$(uname -s)" = Darwin ]; then shasum -a 256 argoboot-*.tar.gz; else sha256sum argoboot-*.tar.gz; fi > SHA256SUMS
