"""Requests in, tokens out. A step is schedule, launch, retire."""
