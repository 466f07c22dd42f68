"""The report and the annotated listings, as text for a terminal."""
