"""The cluster-wide commands for batch queues on reclaimed capacity. The agent loads none of it."""
