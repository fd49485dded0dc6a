"""From a file of manifests to the pods that it stands for."""
