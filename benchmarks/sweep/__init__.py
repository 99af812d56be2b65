"""Compiles published architectures, and compares their outputs and gradients with eager's."""
