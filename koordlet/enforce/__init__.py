"""Merges wishes into one value per file, orders the writes, journals them and writes. The only writer."""
