"""State that lives outside any object."""
