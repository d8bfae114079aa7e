"""Reading and generating arrays."""
