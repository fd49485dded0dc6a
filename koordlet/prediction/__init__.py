"""Predicts what pods will use at their peak, from what they have used. No I/O and no clock."""
