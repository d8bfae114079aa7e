"""Leaderboards from the records of DomainBed jobs.

`reading`, `export` and `merging` give a `Sweep`; `selection` and `scores` turn it into boards, by the
`metrics` and the `further` ones; `tables`, `details` and `costs` put these into words; `document` and `paper`
lay them out; `formats`, `plot`, `curves` and `diagrams` write them.
"""
