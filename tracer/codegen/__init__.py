"""Prints facts and writes: as a guard, as a watch, and in words."""
