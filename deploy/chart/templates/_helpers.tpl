{{/* Names are fixed: a cluster has room for one agent a node. uninstall.sh finds objects by this label. */}}
{{- define "koordlet.labels" -}}
app.kubernetes.io/name: koordlet
{{- end }}
