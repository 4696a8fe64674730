"""What the rules on Kubernetes manifests share."""
