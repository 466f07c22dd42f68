"""Turns the chunks of a process's file into checked rows."""
