"""Write a capture out again: shrunk for a fixture, or as a trace for Perfetto."""
