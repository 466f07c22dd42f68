"""The joins, filters and interval arithmetic that the sections and the exporters share."""
