"""`run --profile`: where the time of a step goes, by operation and variant."""
