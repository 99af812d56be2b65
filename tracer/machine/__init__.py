"""Runs lowered programs over an explicit list of frames. A space gives the values meaning."""
