{{- if .Values.batchPriorityClass.create -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: koord-batch
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
description: Batch pods, which run on the CPU and memory that services leave idle.
value: {{ int .Values.batchPriorityClass.value }}
# A service without a class has priority 0, and must not be preempted for a batch pod.
preemptionPolicy: Never
{{- end }}
