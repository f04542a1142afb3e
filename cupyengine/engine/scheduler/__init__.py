"""Decides what each step computes. It handles only integers, and never touches a device."""
