"""What the layers hand each other: the snapshot that features read, and the outcomes that they return."""
