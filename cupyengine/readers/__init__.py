"""Reads files as people really save them, and names the line when it cannot."""
