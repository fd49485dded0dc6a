"""The Kubernetes client layer. It knows nothing of the node agent."""
