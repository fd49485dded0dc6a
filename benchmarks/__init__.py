"""Measurements of the running agent. See docs/footprint.md and docs/performance.md."""
