{{/* Names are fixed: a cluster has room for one agent a node. uninstall.sh finds objects by this label. */}}
{{- define "koordlet.labels" -}}
app.kubernetes.io/name: koordlet
{{- end }}

{{- /* Takes the chart and an alpha gate. Empty unless that is open. */ -}}
{{- define "koordlet.gate" -}}
{{- $gates := (first .).Values.featureGates -}}
{{- if hasKey $gates (last .) | ternary (get $gates (last .)) (get $gates "AllAlpha") }}open{{ end -}}
{{- end }}

{{- /* A list in CEL. */ -}}
{{- define "koordlet.reclaimedResources" -}}
['kubernetes.io/batch-cpu', 'kubernetes.io/batch-memory', 'kubernetes.io/mid-cpu', 'kubernetes.io/mid-memory']
{{- end }}
