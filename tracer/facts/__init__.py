"""What a capture knows about the world outside it, as data, and the gate through which it learns that."""
