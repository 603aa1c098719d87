"""What the layers pass to each other: table schemas, collectives, topology and hardware."""
