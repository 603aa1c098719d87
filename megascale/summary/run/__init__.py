"""Run read and reduce for every host: side by side, from the cache, or on a Ray cluster."""
