"""Facts about the world outside a capture: recorded, printed as code, and explained."""
