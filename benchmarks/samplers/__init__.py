"""Benchmarks of the graph samplers. `python -m benchmarks.samplers --help` lists them."""
