"""Reads Kubernetes objects from YAML and JSON files."""
