"""Adapting to a new domain from unlabelled rows, beside self-training and an oracle."""
