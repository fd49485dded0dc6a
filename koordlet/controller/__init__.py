"""Controllers that run once for the cluster."""
