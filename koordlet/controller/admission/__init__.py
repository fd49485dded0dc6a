"""`koordlet admission-check`: holds a Kueue Workload back until all of its pods have room."""
