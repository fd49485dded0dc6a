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

{{- /* Takes the chart and what `lookup` found. Empty unless that exists, and is not this release's. */ -}}
{{- define "koordlet.foreign" -}}
{{- $release := (first .).Release -}}
{{- with last . -}}
{{- $notes := .metadata.annotations | default dict -}}
{{- $owner := printf "%s/%s" (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") -}}
{{- if ne $owner (printf "%s/%s" $release.Namespace $release.Name) }}foreign{{ end -}}
{{- end -}}
{{- end }}

{{- define "koordlet.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "koordlet.tokenSecret" -}}
{{ .Values.metrics.tokenSecret | default "koordlet-metrics-token" }}
{{- end }}
