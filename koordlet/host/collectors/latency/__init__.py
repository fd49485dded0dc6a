"""Scrapes the latency histograms that services name."""
