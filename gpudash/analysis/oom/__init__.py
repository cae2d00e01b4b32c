"""Explains an out-of-memory error from the evidence about it.

`failure` has the types of that evidence. `cause` says why the allocator refused, `growth` finds a holder that kept
growing, and `budget` estimates the run's peak. `remedies` lists what could lower it, `advice` ranks those, and `report`
puts it all together.
"""
