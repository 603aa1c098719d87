"""The types that the other layers pass to each other. Nothing here reads a file or decides."""
