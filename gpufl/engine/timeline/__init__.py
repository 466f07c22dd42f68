"""Lays events out in tracks, for the page's timeline and for exported traces."""
