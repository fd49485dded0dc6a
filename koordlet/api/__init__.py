"""Typed Kubernetes and Koordinator objects, accounting, defaults and merging. No I/O."""
