"""Holds batch CPU use under a threshold."""
