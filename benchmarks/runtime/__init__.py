"""What a user gets afterwards: later calls and their memory on Inductor, beside torch.compile and plain Python."""
