"""Checkpoints, tokenizers, and a file per model family."""
