# OWNER stands for whoever hosts argoboot.
name: Drift

on:
  schedule:
    - cron: "17 6 * * *"

permissions:
  contents: read
  id-token: write

jobs:
  prod:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: arn:aws:iam::111122223333:role/bootstrap-reader
          aws-region: eu-west-1
      # It fails if anything has drifted, is missing or isn't ready.
      - uses: OWNER/argoboot@v0.3.0
        with:
          command: status
          args: -e prod
