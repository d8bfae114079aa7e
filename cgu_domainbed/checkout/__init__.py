"""Attaching to a DomainBed checkout, without importing it."""
