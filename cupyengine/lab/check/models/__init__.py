"""`check --model`: a variant on a model's own shapes, and on the real inputs of every layer."""
