apiVersion: v1
kind: Service
metadata:
  name: koordlet-metrics
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  # Every agent is scraped, the unready ones above all.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "koordlet.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
