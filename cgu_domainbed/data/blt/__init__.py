"""The biaxial loading test of soft tissue: the real download, and a simulation of it."""
