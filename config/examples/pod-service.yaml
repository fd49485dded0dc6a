# A latency-sensitive service. It needs neither the label nor the annotation: a Burstable pod is LS by default.
apiVersion: v1
kind: Pod
metadata:
  name: web
  uid: web # only for --manifests: it names the pod's cgroup
  labels:
    koordinator.sh/qosClass: LS
  annotations:
    # Overrides the node's cpuBurstStrategy, field by field.
    koordinator.sh/cpuBurst: '{"cpuBurstPercent": 50}'
spec:
  containers:
    - name: app
      image: nginx
      resources:
        requests: {cpu: "1", memory: 1Gi}
        limits: {cpu: "2", memory: 2Gi}
status: # only for --manifests: the id names the container's cgroup
  containerStatuses:
    - {name: app, containerID: "containerd://app"}
