"""Read tables as users save them, and write outputs atomically."""
