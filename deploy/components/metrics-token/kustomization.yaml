# After service-monitor: Prometheus sends the token, and so gets the series that name pods. Make the Secret first:
#   kubectl -n koordinator-system create secret generic koordlet-metrics-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ServiceMonitor, name: koordlet}
    patch: |
      - op: add
        path: /spec/endpoints/0/authorization
        value: {credentials: {name: koordlet-metrics-token, key: token}}
