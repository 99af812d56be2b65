"""What a user waits for: from `compile` to the first result on Inductor, in a new process."""
