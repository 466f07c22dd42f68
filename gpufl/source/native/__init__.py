"""Finds the functions and lines that the return addresses of compiled programs stand for."""
