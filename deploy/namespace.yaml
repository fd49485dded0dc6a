apiVersion: v1
kind: Namespace
metadata:
  name: koordinator-system
  labels:
    # The baseline Pod Security level forbids host paths.
    pod-security.kubernetes.io/enforce: privileged
