"""What the collectors that read the Kubernetes API share."""
