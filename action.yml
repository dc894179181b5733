name: argoboot
description: Installs argoboot, runs plan, up or status, and reports the result
inputs:
  command:
    description: plan, up or status. Empty only installs argoboot.
    default: ""
  args:
    description: More arguments, split at spaces and line ends. No shell reads them.
    default: ""
  working-directory:
    description: Where argoboot.yaml is
    default: .
  version:
    description: "The release's tag. Default: the tag that this action is used at."
    default: ""
  release-url:
    description: Where the release's files are, for a mirror
    default: ""
  sha256:
    description: "The archive's checksum. Default: the one that the release lists."
    default: ""
  comment:
    description: Whether a plan on a pull request keeps a comment there up to date
    default: "true"
  token:
    description: For that comment. It needs the right to write to pull requests.
    default: ${{ github.token }}
outputs:
  changed:
    description: true if plan found changes, or up made any or failed
    value: ${{ steps.run.outputs.changed }}
  ready:
    description: true if up or status ended ready
    value: ${{ steps.run.outputs.ready }}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        REPOSITORY: ${{ github.action_repository }}
        OWN_VERSION: ${{ github.action_ref }}
        VERSION: ${{ inputs.version }}
        RELEASE_URL: ${{ inputs.release-url }}
        ARGOBOOT_SHA256: ${{ inputs.sha256 }}
      run: '"$GITHUB_ACTION_PATH/action/install.sh"'
    - id: run
      if: inputs.command != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        COMMAND: ${{ inputs.command }}
        ARGS: ${{ inputs.args }}
      run: '"$GITHUB_ACTION_PATH/action/run.sh"'
    # A failed plan has to replace the comment too. A fork's token can't write one.
    - if: ${{ !cancelled() && steps.run.outputs.report && inputs.command == 'plan' && inputs.comment == 'true' && github.event.pull_request.head.repo.full_name == github.repository }}
      shell: bash
      env:
        REPORT: ${{ steps.run.outputs.report }}
        KEY: ${{ github.workflow }} ${{ github.job }} ${{ inputs.working-directory }} ${{ inputs.args }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        TOKEN: ${{ inputs.token }}
      run: '"$GITHUB_ACTION_PATH/action/comment.sh"'
