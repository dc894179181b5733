#!/usr/bin/env bash
# The action's last step: writes the report to the pull request, over this step's earlier comment if there is one.
set -euo pipefail
marker="<!-- argoboot-plan $(printf '%s' "$KEY" | cksum | cut -d ' ' -f 1) -->"
issues="$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/issues"

# The token goes through a pipe, so that it is in no process's arguments.
api() {
  curl -fsS -H @<(printf 'Authorization: Bearer %s\n' "$TOKEN") -H 'Accept: application/vnd.github+json' "$@"
}

method=POST url="$issues/$PULL_REQUEST/comments" page=1
while comments="$(api "$issues/$PULL_REQUEST/comments?per_page=100&page=$page")" || exit 1; [ "$(jq length <<< "$comments")" != 0 ]; do
  id="$(jq -r --arg marker "$marker" 'first(.[] | select(.body | startswith($marker)) | .id) // empty' <<< "$comments")"
  if [ -n "$id" ]; then
    method=PATCH url="$issues/comments/$id"
    break
  fi
  page=$((page + 1))
done
jq -Rs --arg marker "$marker" '{body: ($marker + "\n" + .)}' < "$REPORT" | api -X "$method" --data-binary @- -o /dev/null "$url"
