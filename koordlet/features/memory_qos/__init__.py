"""Protects memory from reclaim, and throttles it short of its limit."""
