"""A link is a shortcut when it shifts far more than the rest. docs/method.md describes this departure."""
