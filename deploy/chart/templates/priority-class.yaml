{{- if .Values.batchPriorityClass.create -}}
{{- $value := int .Values.batchPriorityClass.value -}}
{{- $found := lookup "scheduling.k8s.io/v1" "PriorityClass" "" "koord-batch" -}}
{{- if not (include "koordlet.foreign" (list . $found)) -}}
{{- if and $found (ne (int $found.value) $value) -}}
{{- fail (printf "koord-batch must go from %d to %d, and its value is immutable. Nothing was changed. Run `kubectl delete priorityclass koord-batch`, which disturbs no running pod, and upgrade again." (int $found.value) $value) -}}
{{- end -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: koord-batch
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
description: Batch pods, which run on the CPU and memory that services leave idle.
value: {{ $value }}
preemptionPolicy: Never
{{- end }}
{{- end }}
