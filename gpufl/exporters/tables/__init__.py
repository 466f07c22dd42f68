"""The tables of the Python API, as Parquet and CSV files."""
