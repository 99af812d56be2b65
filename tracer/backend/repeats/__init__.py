"""Finds what repeats in a graph, so that it can be cut there.

Only speed depends on what is found: pieces share a kernel when their templates are equal, and not otherwise.
"""
