"""`koordlet fit` and the admission check on a large cluster. See docs/queues/fit.md."""
