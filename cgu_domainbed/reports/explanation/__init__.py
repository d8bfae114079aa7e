"""What a model found and why it decides as it does, as one page and as figures."""
