"""A link is a shortcut when it shifts far more than the rest. docs/stability.md describes this departure."""
