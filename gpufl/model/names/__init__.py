"""The names of kernels and ranges: demangling, shortening, grouping and matching them."""
