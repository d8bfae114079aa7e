"""Simulated tables whose causes are known."""
