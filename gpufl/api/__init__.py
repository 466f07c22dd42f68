"""The public Python API: recording.py has capture(), and reading.py has open()."""
