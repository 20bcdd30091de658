"""Files, sizes and the cache on disk. Nothing here knows what a spec is."""
