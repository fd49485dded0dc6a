{{- if include "koordlet.controller" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "koordlet.controllerMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  matchConditions:
    - name: from-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:koordlet-controller'
  variables:
    - name: isNode
      expression: request.resource.resource == 'nodes'
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    - name: both
      expression: "[dyn(object), dyn(oldObject)]"
    - name: resources
      expression: |-
        {{ include "koordlet.reclaimedResources" . }}
  validations:
    - message: the controller may change no metadata
      reason: Forbidden
      expression: |-
        variables.both.all(a, variables.both.all(b, a.metadata.all(field,
          field in ['managedFields', 'generation'] || a.metadata[?field] == b.metadata[?field])))
    - message: the controller may change only the batch resources, and the mid ones, in a Node's status
      reason: Forbidden
      expression: |-
        {{- include "koordlet.onlyReclaimedChange" . | nindent 8 }}
    - message: the controller may only lower the capacity that an agent has published
      reason: Forbidden
      expression: |-
        !variables.isNode || (
          variables.old.metadata.?annotations[?'koordlet.koordinator.sh/publishes-capacity'].hasValue() &&
          ['capacity', 'allocatable'].all(field, variables.resources.all(name,
            !quantity(variables.new.status[?field][?name].orValue('0')).isGreaterThan(
              quantity(variables.old.status[?field][?name].orValue('0'))))))
    # With wider rules, a webhook would see every Secret that is written.
    - message: the controller may change only a webhook's caBundle and path
      reason: Forbidden
      expression: |-
        variables.isNode || variables.both.all(a, a.?webhooks.orValue([]).size() == 1) &&
        variables.both.all(a, variables.both.all(b, a.webhooks[0].all(field,
          field == 'clientConfig'
            ? ['name', 'namespace', 'port'].all(key,
                a.webhooks[0].clientConfig.?service[?key] == b.webhooks[0].clientConfig.?service[?key]) &&
              a.webhooks[0].clientConfig.?url == b.webhooks[0].clientConfig.?url
            : a.webhooks[0][?field] == b.webhooks[0][?field])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "koordlet.controllerMetadata" . | nindent 2 }}
spec:
  policyName: koordlet-controller
  validationActions: [Deny]
{{- end }}
