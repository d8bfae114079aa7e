"""The page of `cgu explain`. Python computes facts and draws figures, and the templates put them in words."""
