"""A service's latency beside batch load, under each way of protecting it. See docs/performance.md."""
