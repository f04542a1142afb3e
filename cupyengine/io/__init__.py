"""Reads files as people really save them, naming the line when it cannot, and prints text safely."""
