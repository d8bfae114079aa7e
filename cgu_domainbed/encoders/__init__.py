"""Inputs to features. `choice.choose_encoder` picks one of the peers of `base.Encoder`."""
