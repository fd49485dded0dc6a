"""`koordlet estimate`: what a cluster could lend, before anything is installed."""
