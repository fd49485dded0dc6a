# The chart's nri.enabled=true; docs/security.md says what that grants.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: koordlet}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: nri, mountPath: /host-var-run/nri, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: nri, hostPath: {path: /var/run/nri, type: DirectoryOrCreate}}
