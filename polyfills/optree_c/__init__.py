"""Polyfills for optree's C extension."""
