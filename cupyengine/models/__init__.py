"""The decoder and its layers, a file per model family, and the loading of checkpoints."""
