"""Measure the traffic between slices: its collectives, its transfers and their rates."""
