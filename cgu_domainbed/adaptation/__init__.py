"""Learning the cut mechanisms again in a new domain, from rows with no labels."""
