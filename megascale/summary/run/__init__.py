"""Get every host's summary: on threads, from the cache, or on a Ray cluster."""
