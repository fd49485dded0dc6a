"""Reconciles the kernel with the desired state, and journals every write. Nothing else writes to the kernel."""
