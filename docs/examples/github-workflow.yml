name: Bootstrap

on:
  push:
    branches: [main]

permissions:
  contents: read
  id-token: write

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
      - uses: hashicorp/setup-terraform@v3
        with:
          # The wrapper adds its own text to what `terraform output` prints.
          terraform_wrapper: false
      # OWNER stands for whoever hosts argoboot. With no command, this only installs it.
      - uses: OWNER/argoboot@v0.3.0
      - run: terraform init && terraform apply -auto-approve
      - run: terraform output -json | argoboot up -e prod --tf-outputs -
        shell: bash
