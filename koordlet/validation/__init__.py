"""Checks manifests offline, with the agent's own readers and policies."""
