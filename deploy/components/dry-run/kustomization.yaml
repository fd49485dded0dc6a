# The chart's dryRun=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: koordlet}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --dry-run}
      - {op: replace, path: /spec/template/spec/containers/0/volumeMounts/0/readOnly, value: true}
      - {op: replace, path: /spec/template/spec/containers/0/volumeMounts/1/readOnly, value: true}
      - {op: replace, path: /spec/template/spec/containers/0/volumeMounts/2/readOnly, value: true}
      - {op: test, path: /spec/template/spec/containers/0/securityContext/capabilities/add/0, value: IPC_LOCK}
      - {op: remove, path: /spec/template/spec/containers/0/securityContext/capabilities/add/0}
      - {op: test, path: /spec/template/spec/containers/0/volumeMounts/3/name, value: nri}
      - {op: remove, path: /spec/template/spec/containers/0/volumeMounts/3}
      - {op: test, path: /spec/template/spec/volumes/3/name, value: nri}
      - {op: remove, path: /spec/template/spec/volumes/3}
  - target: {kind: ClusterRole, name: koordlet}
    patch: |
      - {op: test, path: /rules/3/resources, value: [events, pods/eviction]}
      - {op: remove, path: /rules/3}
      - {op: test, path: /rules/3/resources, value: [nodes/status]}
      - {op: remove, path: /rules/3}
      - {op: test, path: /rules/3/resources, value: [nodemetrics/status]}
      - {op: remove, path: /rules/3}
      - {op: test, path: /rules/3/resources, value: [noderesourcetopologies]}
      - {op: remove, path: /rules/3}
      - {op: test, path: /rules/3/resources, value: [pods/status]}
      - {op: remove, path: /rules/3}
      - {op: test, path: /rules/3/resources, value: [nodeagents]}
      - {op: remove, path: /rules/3}
  - target: {kind: Deployment, name: koordlet-controller}
    patch: |
      - {op: replace, path: /spec/replicas, value: 0}
  - target: {kind: Role, name: koordlet}
    patch: |
      - {op: test, path: /rules/1/resources, value: [leases]}
      - {op: remove, path: /rules/1}
  - target: {kind: ValidatingAdmissionPolicyBinding, name: koordlet-batch-tenants}
    patch: |
      - {op: replace, path: /spec/validationActions, value: [Warn, Audit]}
