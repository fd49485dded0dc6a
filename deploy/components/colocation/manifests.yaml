# Written by `make manifests` from deploy/chart.
---
# The layer below slo-controller-config, which is the operator's or koord-manager's, and never the chart's.
apiVersion: v1
kind: ConfigMap
metadata:
  name: koordlet-defaults
  namespace: koordinator-system
  labels:
    app.kubernetes.io/name: koordlet
data:
  defaults.yaml: |
    colocation-config:
      cpuReclaimThresholdPercent: 100
      enable: true
