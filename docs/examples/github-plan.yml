# OWNER stands for whoever hosts argoboot.
name: Plan

on:
  pull_request:

permissions:
  contents: read
  id-token: write
  pull-requests: write

jobs:
  prod:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: arn:aws:iam::111122223333:role/bootstrap-reader
          aws-region: eu-west-1
      - uses: OWNER/argoboot@v0.3.0
        with:
          command: plan
          args: -e prod --no-secrets --out prod.plan
      - uses: actions/upload-artifact@v4
        with:
          name: plan-prod
          path: prod.plan
