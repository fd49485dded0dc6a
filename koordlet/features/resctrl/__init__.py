"""Partitions the CPU cache and memory bandwidth."""
