# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustercolocationprofiles.config.koordinator.sh
spec:
  group: config.koordinator.sh
  names:
    kind: ClusterColocationProfile
    listKind: ClusterColocationProfileList
    plural: clustercolocationprofiles
    singular: clustercolocationprofile
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: Changes the pods that it selects when they are created. Profiles
              apply in the order of their names.
            properties:
              namespaceSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          type: array
                          items:
                            type: string
              selector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          type: array
                          items:
                            type: string
              probability:
                x-kubernetes-int-or-string: true
              labels:
                type: object
                additionalProperties:
                  type: string
              annotations:
                type: object
                additionalProperties:
                  type: string
              labelKeysMapping:
                type: object
                additionalProperties:
                  type: string
              annotationKeysMapping:
                type: object
                additionalProperties:
                  type: string
              labelSuffixes:
                type: object
                additionalProperties:
                  type: string
              schedulerName:
                type: string
              qosClass:
                type: string
                enum:
                - BE
                - LS
                - LSE
                - LSR
                - SYSTEM
              priorityClassName:
                type: string
              koordinatorPriority:
                type: integer
                format: int64
                minimum: -2147483648
                maximum: 2147483647
              patch:
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
