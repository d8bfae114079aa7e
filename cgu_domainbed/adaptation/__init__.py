"""Weighting the graphs for a new domain, and learning their cut links again, from its rows with no labels."""
