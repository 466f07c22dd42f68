from support.compiled import beside_sources, cubin, source_path, stored  # noqa: F401
