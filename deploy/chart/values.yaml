image:
  # No image is published: build deploy/Containerfile and name your copy here.
  repository: localhost/koordlet
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Report every write in logs and metrics, and make none. The host's folders are mounted read-only,
# and the agent has no right to write to the API server.
dryRun: false

# For example {CgroupReconcile: true}.
featureGates: {}
# More flags for the agent, such as --publish-capacity=never.
extraArgs: []

# Charge Koordinator's Reservations to a node's capacity. Every agent then watches them all.
countReservations: false

# The kubelet's folder, such as /var/lib/kubelet, to mount read-only. It tells which CPUs the kubelet has pinned:
# mount it for koord-scheduler, and so that suppression by cpuset narrows the tier. The folder also holds every pod's secrets.
kubeletDir: ""

resctrl:
  # Grants what cache and bandwidth classes need: the host's /sys/fs, hostPID and CAP_DAC_OVERRIDE.
  enabled: false

nri:
  # Mounts the runtime's NRI socket, so that containers have their limits from their first instruction.
  # Harmless where the runtime has none. Whoever holds that socket can change any new container on the node.
  enabled: true

sysctls:
  # Mounts the host's /proc and /sys writable, for GroupIdentity on Anolis. The gate SystemConfig implies it.
  enabled: false

# For blkioQOS on a pod's volume, and for the pressure guard without PSI. Resctrl and the gate OOMScoreAdj imply it.
hostPID: false

# Sized from docs/footprint.md. The limits leave room for start-up and for a relist.
resources:
  requests: {cpu: 50m, memory: 96Mi}
  limits: {cpu: 500m, memory: 256Mi}

priorityClassName: system-node-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
affinity: {}
podLabels: {}
podAnnotations: {}
maxUnavailable: 20%

metrics:
  port: 9316
  serviceMonitor:
    # Needs the Prometheus Operator's CRDs.
    enabled: false
    interval: 30s
    labels: {}

# Lets each agent write only to its own Node, and only its own fields there, and disrupt pods only there.
ownNodePolicy:
  enabled: true

batchPriorityClass:
  # Turn off where Koordinator already provides koord-batch.
  create: true
  # Koordinator reads 5000 to 5999 as batch. Below -10, the Cluster Autoscaler ignores the pods.
  value: 5000

# Admits batch resources only in namespaces labelled koordlet.koordinator.sh/batch=allowed,
# and only with limits on every container.
tenantPolicy:
  enabled: false
  # [Warn, Audit] reports and admits.
  actions: [Deny]
