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

{{- /* In CEL, of a pod. */ -}}
{{- define "koordlet.namesReclaimed" -}}
[dyn(object.spec).?containers.orValue([]), dyn(object.spec).?initContainers.orValue([])].exists(containers,
  containers.exists(c, c.?resources.?requests.orValue({}).exists(name, name in
    {{ include "koordlet.reclaimedResources" . }})))
{{- end }}

{{- /* In CEL, of a Node: each key of either version is a reclaimed resource, or is the same in both. */ -}}
{{- define "koordlet.onlyReclaimedChange" -}}
!variables.isNode || variables.both.all(a, variables.both.all(b, a.status.all(field,
  field in ['capacity', 'allocatable']
    ? a.status[field].all(name,
        name in variables.resources || a.status[field][?name] == b.status[?field][?name])
    : a.status[?field] == b.status[?field])))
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

{{- define "koordlet.controllerLabels" -}}
app.kubernetes.io/name: koordlet-controller
{{- end }}

{{- /* Empty unless the controller is on. Its values are missing after --reuse-values from a chart without it. */ -}}
{{- define "koordlet.controller" -}}
{{- if dig "enabled" false (.Values.controller | default dict) }}on{{ end -}}
{{- end }}

{{- define "koordlet.controllerMetadata" -}}
name: koordlet-controller
labels:
  {{- include "koordlet.controllerLabels" . | nindent 2 }}
{{- end }}
