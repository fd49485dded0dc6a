# kubectl apply -k deploy/profile, after deploy: kubectl cannot apply an object together with its CRD.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - manifests.yaml
