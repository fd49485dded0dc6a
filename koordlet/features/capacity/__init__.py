"""Offers idle CPU and memory as batch and mid resources."""
