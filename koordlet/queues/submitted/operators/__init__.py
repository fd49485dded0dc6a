"""The kinds whose operators start other pods than their templates show. Each is counted as Kueue counts it."""
