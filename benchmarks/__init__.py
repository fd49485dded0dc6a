"""Measurements of the running agent. See docs/performance.md."""
