"""One backend for each kind of kernel setting."""
