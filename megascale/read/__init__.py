"""Find each host's profile file, and read any of its formats as planes of events."""
