"""A week of pods coming and going, in minutes."""
