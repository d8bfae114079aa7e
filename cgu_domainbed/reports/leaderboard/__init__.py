"""Leaderboards from the records of DomainBed jobs.

`reading` and `export` give a `Sweep`; `selection` and `scores` turn it into cells; `document` lays these out;
`formats` and `plot` write them.
"""
