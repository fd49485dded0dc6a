# Only for --manifests, where no API server supplies the Node. `kubectl get node NAME -o yaml` writes a real one.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels:
    pool: general
status:
  capacity: {cpu: "16", memory: 64Gi}
  allocatable: {cpu: "15", memory: 60Gi}
  nodeInfo: {kubeletVersion: v1.34.3}
