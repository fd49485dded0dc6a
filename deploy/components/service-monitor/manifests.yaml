# Written by `make manifests` from deploy/chart.
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: koordlet
  namespace: koordinator-system
  labels:
    app.kubernetes.io/name: koordlet
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: koordlet
  endpoints:
    - port: metrics
      path: /metrics
      interval: 30s
