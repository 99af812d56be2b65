"""Times polytrace beside torch.compile. Run `python -m benchmarks --help`."""
