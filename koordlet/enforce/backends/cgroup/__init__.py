"""Reconciles cgroup files."""
