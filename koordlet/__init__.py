"""A node QoS agent for Kubernetes. The command line is public; these modules are not."""
