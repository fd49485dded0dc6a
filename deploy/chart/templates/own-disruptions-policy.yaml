{{- if .Values.ownNodePolicy.enabled -}}
# The right to patch a pod's status would let an agent relabel any pod, or point a Service at an address of its choice.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: koordlet-own-disruptions
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: from-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:koordlet'
  variables:
    - name: old
      expression: dyn(oldObject)
    - name: both
      expression: "[dyn(object), dyn(oldObject)]"
    - name: conditions
      expression: dyn(object).status.?conditions.orValue([])
    - name: containers
      expression: variables.old.spec.containers + variables.old.spec.?initContainers.orValue([])
  validations:
    - message: koordlet may mark only pods of its own node
      reason: Forbidden
      expression: |-
        variables.old.spec.?nodeName.orValue('') in
          request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - message: koordlet may mark only batch and mid pods
      reason: Forbidden
      expression: |-
        variables.old.metadata.?labels[?'koordinator.sh/qosClass'].orValue('') == 'BE' ||
        {{ include "koordlet.reclaimedResources" . }}.exists(name,
          name in variables.old.spec.?overhead.orValue({}) ||
          variables.containers.exists(c, name in c.?resources.?requests.orValue({})))
    - message: koordlet may change no metadata of a pod
      reason: Forbidden
      expression: |-
        variables.both.all(a, a.metadata.all(field,
          field == 'managedFields' || dyn(object).metadata[?field] == variables.old.metadata[?field]))
    - message: koordlet may change only the condition DisruptionTarget in a pod's status
      reason: Forbidden
      expression: |-
        variables.both.all(a, a.status.all(field,
          field == 'conditions' || dyn(object).status[?field] == variables.old.status[?field])) &&
        variables.conditions.filter(c, c.type != 'DisruptionTarget') ==
          variables.old.status.?conditions.orValue([]).filter(c, c.type != 'DisruptionTarget')
    - message: koordlet may set DisruptionTarget only to True, with the reason TerminationByKoordlet
      reason: Forbidden
      expression: |-
        variables.conditions.filter(c, c.type == 'DisruptionTarget').map(c, c.status + ' ' + c.?reason.orValue('')) ==
          ['True TerminationByKoordlet']
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: koordlet-own-disruptions
  labels:
    {{- include "koordlet.labels" . | nindent 4 }}
spec:
  policyName: koordlet-own-disruptions
  validationActions: [Deny]
{{- end }}
