"""`koordlet queues`: quota beside capacity, and what waits."""
