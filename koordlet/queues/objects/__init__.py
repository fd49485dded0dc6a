"""Pod templates and Kueue's objects, cut down to the fields in use. No I/O."""
