# OWNER stands for whoever hosts argoboot.
name: Apply

on:
  push:
    branches: [main]

permissions:
  actions: read
  contents: read
  id-token: write
  pull-requests: read

concurrency: bootstrap-prod

jobs:
  prod:
    runs-on: ubuntu-24.04
    environment: prod
    steps:
      - uses: actions/checkout@v5
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: arn:aws:iam::111122223333:role/bootstrap
          aws-region: eu-west-1
      - name: Get the plan of the merged pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          head="$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" --jq '.[0].head.sha')"
          run="$(gh run list --workflow Plan --commit "$head" --status success --json databaseId --jq '.[0].databaseId')"
          gh run download "$run" --name plan-prod
      - uses: OWNER/argoboot@v0.3.0
        with:
          command: up
          args: -e prod --plan prod.plan --rollback-on-failure
