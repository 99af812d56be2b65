"""Families of programs that are mostly tensor operations, for backends that fuse."""
