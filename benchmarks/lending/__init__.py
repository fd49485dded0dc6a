"""The whole chain, from the capacity that is published to the batch work that gets done."""
