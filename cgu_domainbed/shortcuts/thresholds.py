"""All that the judge takes on trust. docs/method.md says how each was set."""

GAP = 1.5
"""Real inputs all shift, so a cut must shift this many times as much as the rest, for each thing in it."""
USUAL = 0.04
"""The variance by which a real link differs between sites, as a share of its strength: it is a fifth off."""
LEVEL = 0.05
"""Of the test for any shift at all, shared among the suspects. Only what lies beyond chance counts."""
SHARPNESS = 4
"""The power that turns a ratio into odds. Rows are many but sites are few, so it does not grow with rows."""
NEGLIGIBLE = 0.05
"""A share that counts as none: of the signal, or of the best graph's odds (Occam's window)."""
SEPARATION = 0.8
"""The share of variance between two clumps. A Gaussian gives 0.64, a uniform 0.75, and two points 1."""
