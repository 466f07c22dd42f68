"""Writes a capture in the formats of other tools."""
