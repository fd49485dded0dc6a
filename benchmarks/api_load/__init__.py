"""What a fleet of agents asks of a real API server: idle, at its start, and after a restart."""
