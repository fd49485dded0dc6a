"""Protects services from batch work, by measured pressure."""
