# The layer below slo-controller-config, which is the operator's or koord-manager's, and never the chart's.
apiVersion: v1
kind: ConfigMap
metadata:
  name: koordlet-defaults
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
data:
  defaults.yaml: |
    {{- include "koordlet.defaults" . | nindent 4 }}
