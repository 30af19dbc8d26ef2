"""What is true of RNA without any model."""
