"""Objects in, from an API server or a folder; capacity and Events out."""
