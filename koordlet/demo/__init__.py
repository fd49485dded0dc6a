"""`koordlet demo`, and the stand-in node that it shares with the benchmark."""
