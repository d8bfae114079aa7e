"""Handwritten digits, plain and recoloured."""
