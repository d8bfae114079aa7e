"""One module a sampler, each with `sample(problem, n_samples, rng, *, options) -> Draws`."""
