# The chart's colocation.enabled=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: manifests.yaml
  # An agent reads the file when it starts, so this rolls the pods.
  - target: {kind: DaemonSet, name: koordlet}
    patch: |
      - {op: replace, path: /spec/template/metadata/annotations/checksum~1defaults, value: colocation}
