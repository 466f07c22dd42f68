"""Writes a capture in the formats of other tools. formats.py lists them."""
