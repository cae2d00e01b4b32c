"""Everything that a cell, a click or another process can ask of a source.

`table` lists the commands, `handlers` carries them out in this process, `client` sends them, and `messages` turns
them into JSON and back.
"""
