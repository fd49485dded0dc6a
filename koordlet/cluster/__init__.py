"""Reads this node's objects from an API server or a folder, and publishes capacity, evictions and reports."""
