{{/* Names are fixed: a cluster has room for one agent a node. uninstall.sh finds objects by this label. */}}
{{- define "koordlet.labels" -}}
app.kubernetes.io/name: koordlet
{{- end }}

{{/* "true" if the BatchCapacity gate is open. It is a Beta gate, on by default. */}}
{{- define "koordlet.capacityGate" -}}
{{- dig "BatchCapacity" (dig "AllBeta" true .Values.featureGates) .Values.featureGates }}
{{- end }}
