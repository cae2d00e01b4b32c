"""Stores what was sampled, and tells a reader what is new since the revision that it last saw.

The name is plural because `gpudash.history` is a public function.
"""
