"""Linux control groups (v1 and v2) and resctrl. Knows nothing of Kubernetes."""
