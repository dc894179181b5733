output "id" {
  description = "Known once Argo CD is ready, for what has to wait for that"
  value       = terraform_data.up.id
}
