"""Leaderboards from the records of DomainBed jobs.

`reading` gives a `Sweep`. `scores` chooses a checkpoint for each trial, which gives a `Board` for each
dataset. `tables` and `details` turn boards into `Table`s, which `formats` writes. `plots` draws them.
"""
