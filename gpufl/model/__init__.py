"""The data types that every other package shares, and the words and tables that describe them."""
