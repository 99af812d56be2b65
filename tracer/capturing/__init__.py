"""Interprets one segment of a call, and makes a program of it."""
