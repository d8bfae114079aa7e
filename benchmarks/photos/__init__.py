"""Fine-tuned photos: a planted shortcut, the loader, and where a model looks."""
