"""Batch queues on reclaimed capacity: the cluster-wide commands and the admission check. The agent loads none of it."""
