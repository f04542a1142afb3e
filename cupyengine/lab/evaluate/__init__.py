"""What a variant does to a model's predictions: perplexity, KL divergence, and the needle test."""
