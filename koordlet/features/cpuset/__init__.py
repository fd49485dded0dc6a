"""Pins pods to CPUs."""
