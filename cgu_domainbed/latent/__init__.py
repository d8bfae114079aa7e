"""Stage 1: latents from an identifiable VAE, and their alignment."""
