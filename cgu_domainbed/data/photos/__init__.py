"""Image files, their folders and their frozen features."""
