"""Writes the results: `formats` spells them, and a stream, a file or a folder takes them."""
