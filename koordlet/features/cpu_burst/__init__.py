"""Lets services run above their CPU limit."""
