"""Renders any section's tables as text, Markdown, HTML or JSON."""
