# Written by `make manifests` from deploy/chart.
---
apiVersion: config.koordinator.sh/v1alpha1
kind: ClusterColocationProfile
metadata:
  name: koordlet-batch
  labels:
    app.kubernetes.io/name: koordlet-controller
spec:
  namespaceSelector:
    matchLabels: {koordlet.koordinator.sh/batch: all}
  selector:
    matchExpressions:
      - {key: koordlet.koordinator.sh/batch, operator: NotIn, values: [never]}
  qosClass: BE
  priorityClassName: koord-batch
