"""What colocation profiles make of a new pod, for the webhook and for the previews. No I/O."""
