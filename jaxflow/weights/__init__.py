"""Published weights: reading checkpoints, filling a module from them, and the catalogue."""
