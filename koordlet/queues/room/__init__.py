"""What is free on the nodes, and which pods fit there. No I/O."""
