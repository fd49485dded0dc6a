# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  # Where Koordinator already owns the CRD and the namespace, use deploy/agent alone.
  - chart/crds/nodeslo.yaml
  - agent
components:
  # - components/colocation
  # - components/dry-run
  # - components/resctrl
  # - components/service-monitor
  # - components/metrics-token
images:
  # No image is published: build deploy/Containerfile and name your copy here.
  - name: localhost/koordlet
    newName: localhost/koordlet
