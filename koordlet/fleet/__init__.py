"""The commands that see all nodes from outside the cluster. They need no controller."""
