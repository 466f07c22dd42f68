"""Making captures: the bindings to the library, the options, the launcher and ranges."""
