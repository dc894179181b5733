terraform {
  required_version = ">= 1.8"
}

locals {
  folder  = dirname(var.config)
  matches = flatten([for pattern in var.watch : fileset(local.folder, pattern)])
  files   = sort(distinct([for name in concat([basename(var.config)], local.matches) : name if length(regexall("(^|/)\\.|kubeconfig", name)) == 0]))

  # In the form of `terraform output -json`.
  outputs = jsonencode({ for name, value in var.outputs : name => { value = value } })
}

resource "terraform_data" "up" {
  triggers_replace = {
    cluster  = sha256(var.cluster_id)
    files    = sha256(jsonencode({ for name in local.files : name => filesha256("${local.folder}/${name}") }))
    outputs  = sha256(local.outputs)
    args     = concat([basename(var.config)], var.args)
    triggers = var.triggers
  }

  lifecycle {
    precondition {
      condition     = !issensitive(local.outputs) && !issensitive(jsonencode([var.args, var.triggers]))
      error_message = "A sensitive value in outputs, args or triggers would reach Terraform's state. Read it through the config's secrets."
    }
  }

  # The arguments stay arguments: the shell only feeds in the outputs.
  provisioner "local-exec" {
    interpreter = concat(
      ["/bin/sh", "-c", "printf '%s' \"$ARGOBOOT_TF_OUTPUTS\" | \"$@\"", "sh"],
      [var.binary, "up", "--file", var.config, "--tf-outputs", "-"],
      var.args,
    )
    command     = "--timeout=${var.timeout}"
    environment = { ARGOBOOT_TF_OUTPUTS = local.outputs }
    quiet       = true
  }
}
