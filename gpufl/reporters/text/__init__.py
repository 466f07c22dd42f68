"""The parts of the terminal report: its tables as plain data, and their layout."""
