"""Measure the collectives inside a slice, which run over ICI."""
