"""Tensors, and the parts of torch that a graph must treat specially."""
