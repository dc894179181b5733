variable "cluster_id" {
  description = "Anything that exists only once the cluster does, and changes when it is rebuilt, such as its endpoint"
  type        = string
}

variable "config" {
  description = "The path of argoboot.yaml"
  type        = string
  default     = "argoboot.yaml"
}

variable "outputs" {
  description = "What the config reads as tf.NAME. It can't hold a sensitive value: use the config's secrets for those."
  type        = any
  default     = {}
}

variable "args" {
  description = "More arguments for argoboot up, such as [\"-e\", \"prod\"]"
  type        = list(string)
  default     = []
}

variable "timeout" {
  description = "How long argoboot up may take"
  type        = string
  default     = "10m"
}

variable "watch" {
  description = "The files whose change runs argoboot up again, as patterns from the config's folder. Hidden ones and kubeconfigs don't count."
  type        = list(string)
  default     = ["**/*.{yaml,yml,tera,tpl,tgz}", "**/Chart.lock"]
}

variable "triggers" {
  description = "Any other values whose change runs argoboot up again, such as the version of a secret"
  type        = map(string)
  default     = {}
}

variable "binary" {
  description = "The argoboot program"
  type        = string
  default     = "argoboot"
}
