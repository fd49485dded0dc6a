"""The runtime's Node Resource Interface, from the side of a plugin."""
