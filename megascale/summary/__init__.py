"""Reduce each host's trace to a small summary.

Analyses see only the summaries, so no more traces are in memory than there are threads.
"""
