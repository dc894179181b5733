#!/usr/bin/env bash
# The action's second step: runs the command, and writes the job's summary and the outputs.
set -euo pipefail
report="$(mktemp "$RUNNER_TEMP/argoboot-report.XXXXXX")"
read -r -d '' -a arguments <<< "$ARGS" || true

# A pod's log could otherwise pass for a command to the runner.
pause="$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')"
echo "::stop-commands::$pause"
status=0
argoboot "$COMMAND" --output markdown ${arguments[@]+"${arguments[@]}"} 2>&1 > "$report" || status=$?
cat "$report"
echo "::$pause::"
cat "$report" >> "$GITHUB_STEP_SUMMARY"

# There is one such line for each environment.
facts="$(grep '^<!-- argoboot ' "$report" || true)"
changed=false ready=false
# An `up` that fails may have got part of the way.
if [[ "$facts" == *changed=true* || "$COMMAND $status" == "up 1" ]]; then changed=true; fi
if [[ "$status" == 0 && "$facts" == *ready=true* && "$facts" != *ready=false* ]]; then ready=true; fi
printf 'changed=%s\nready=%s\nreport=%s\n' "$changed" "$ready" "$report" >> "$GITHUB_OUTPUT"
exit "$status"
