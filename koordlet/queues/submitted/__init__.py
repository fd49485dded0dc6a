"""Turns a file of manifests into the pods that it stands for."""
