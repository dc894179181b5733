#!/usr/bin/env bash
# The action's first step: puts argoboot on the PATH of the later ones.
set -euo pipefail
export ARGOBOOT_RELEASE_URL="${RELEASE_URL:-$GITHUB_SERVER_URL/$REPOSITORY/releases/download/${VERSION:-$OWN_VERSION}}"
export ARGOBOOT_INSTALL_DIR="$RUNNER_TEMP/argoboot"
sh "$GITHUB_ACTION_PATH/dist/install.sh"
echo "$ARGOBOOT_INSTALL_DIR" >> "$GITHUB_PATH"
