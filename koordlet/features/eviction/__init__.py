"""Evicts pods when CPU or memory is short."""
