"""What the layers hand each other: the snapshot that policies read, and the wishes that they return."""
