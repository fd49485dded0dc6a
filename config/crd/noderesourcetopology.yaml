# Written by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, a subset of the community's v1alpha1
spec:
  group: topology.node.k8s.io
  names:
    kind: NodeResourceTopology
    listKind: NodeResourceTopologyList
    plural: noderesourcetopologies
    singular: noderesourcetopology
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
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
          topologyPolicies:
            type: array
            items:
              type: string
          zones:
            type: array
            items:
              type: object
              description: A NUMA node.
              properties:
                name:
                  type: string
                type:
                  type: string
                resources:
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                      capacity:
                        x-kubernetes-int-or-string: true
                      allocatable:
                        x-kubernetes-int-or-string: true
                      available:
                        x-kubernetes-int-or-string: true
                parent:
                  type: string
                costs:
                  type: array
                  items:
                    x-kubernetes-preserve-unknown-fields: true
                attributes:
                  type: array
                  items:
                    x-kubernetes-preserve-unknown-fields: true
