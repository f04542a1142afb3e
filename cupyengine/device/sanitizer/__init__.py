"""The CPU device with every memory access checked and counted."""
