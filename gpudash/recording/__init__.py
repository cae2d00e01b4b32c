"""Recordings: the file format, its writer and its reader."""
