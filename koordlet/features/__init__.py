"""One module per feature. Each is pure: a snapshot and its earlier state in, an outcome out."""
