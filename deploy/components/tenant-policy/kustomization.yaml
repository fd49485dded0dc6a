# The policy is on by default. This is here so that an overlay that names it still builds.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: []
