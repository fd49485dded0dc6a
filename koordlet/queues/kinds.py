"""The kinds that the queue commands and the admission check read. Give Kueue's the served version with `at`."""

from koordlet.api import kinds
from koordlet.api.kinds import Kind
from koordlet.queues.defaulting import RuntimeClass
from koordlet.queues.objects import kueue, trainer
from koordlet.queues.objects.listed import DeviceClass, ListedNode, ListedPod

_KUEUE = f"{kueue.GROUP}/{kueue.VERSIONS[0]}"

NODE = kinds.NODE.read_as(ListedNode)
POD = kinds.POD.read_as(ListedPod)
LIMIT_RANGE = kinds.LIMIT_RANGE
RUNTIME_CLASS = Kind("RuntimeClass", RuntimeClass, "node.k8s.io/v1", "runtimeclasses")
DEVICE_CLASS = Kind("DeviceClass", DeviceClass, "resource.k8s.io/v1", "deviceclasses")
TRAINING_RUNTIMES = (
    Kind("ClusterTrainingRuntime", trainer.TrainingRuntime, trainer.API_VERSION, "clustertrainingruntimes"),
    Kind("TrainingRuntime", trainer.TrainingRuntime, trainer.API_VERSION, "trainingruntimes", namespaced=True),
)
WORKLOAD = Kind("Workload", kueue.Workload, _KUEUE, "workloads", namespaced=True)
RESOURCE_FLAVOR = Kind("ResourceFlavor", kueue.ResourceFlavor, _KUEUE, "resourceflavors")
ADMISSION_CHECK = Kind("AdmissionCheck", kueue.AdmissionCheck, _KUEUE, "admissionchecks")
CLUSTER_QUEUE = Kind("ClusterQueue", kueue.ClusterQueue, _KUEUE, "clusterqueues")
COHORT = Kind("Cohort", kueue.ClusterQueue, _KUEUE, "cohorts")
LOCAL_QUEUE = Kind("LocalQueue", kueue.LocalQueue, _KUEUE, "localqueues", namespaced=True)
