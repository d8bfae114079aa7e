"""Stage 3: one head a graph, and their uncertainty-weighted mixture."""
