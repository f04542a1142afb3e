"""The kinds of swappable part, how their variants are found, and the choice of `auto`."""
