bootstrap:
  # An image of your own, with terraform and argoboot in it.
  image: $BOOTSTRAP_IMAGE
  environment: prod
  resource_group: bootstrap-prod
  id_tokens:
    AWS_ID_TOKEN:
      aud: sts.amazonaws.com
  variables:
    AWS_REGION: eu-west-1
    AWS_ROLE_ARN: arn:aws:iam::111122223333:role/bootstrap
    AWS_WEB_IDENTITY_TOKEN_FILE: /tmp/aws-id-token
  script:
    - printf '%s' "$AWS_ID_TOKEN" > "$AWS_WEB_IDENTITY_TOKEN_FILE"
    - terraform init && terraform apply -auto-approve
    - terraform output -json | argoboot up -e prod --tf-outputs -
