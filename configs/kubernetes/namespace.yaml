apiVersion: v1
kind: Namespace
metadata:
  name: jobbus
  labels:
    # For the agents' hostPID and hostPath. Without them, `restricted` will do.
    pod-security.kubernetes.io/enforce: privileged
