"""Which examples a run trains on and which it is scored on, with related ones on one side.

`identities` tells examples apart, `groups` joins the related ones, `draw` holds some groups out,
and `record` remembers the outcome. `partition` puts these together.
"""
