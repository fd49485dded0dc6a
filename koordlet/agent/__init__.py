"""Wiring and the schedule."""
