"""Gathers the selected events and lays them out, for the page's timeline and exported traces."""
