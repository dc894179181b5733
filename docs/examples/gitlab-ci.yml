.argoboot:
  # An image of your own, with a shell and argoboot in it.
  image: $BOOTSTRAP_IMAGE
  id_tokens:
    AWS_ID_TOKEN:
      aud: sts.amazonaws.com
  variables:
    AWS_REGION: eu-west-1
    AWS_ROLE_ARN: arn:aws:iam::111122223333:role/bootstrap-reader
    AWS_WEB_IDENTITY_TOKEN_FILE: /tmp/aws-id-token
  before_script:
    - printf '%s' "$AWS_ID_TOKEN" > "$AWS_WEB_IDENTITY_TOKEN_FILE"

plan:
  extends: .argoboot
  stage: build
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - argoboot plan -e prod --no-secrets --out prod.plan -o markdown > plan.md
    - cat plan.md
  artifacts:
    expose_as: plan
    paths: [plan.md, prod.plan]

# After the merge, somebody reads this pipeline's plan and starts the job.
apply:
  extends: .argoboot
  stage: deploy
  environment: prod
  resource_group: bootstrap-prod
  variables:
    AWS_ROLE_ARN: arn:aws:iam::111122223333:role/bootstrap
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
  script:
    - argoboot up -e prod --plan prod.plan --rollback-on-failure

drift:
  extends: .argoboot
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - argoboot status -e prod
