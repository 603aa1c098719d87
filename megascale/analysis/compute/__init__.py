"""Where a core's time goes: every op, its roll-ups, and how near it comes to the chip's peaks."""
