"""Predict the step under a change, by running a sample of the recorded steps again.

Each core's own work takes as long as it did. Its waits are worked out afresh: for its slice at
in-slice collectives and in barrier-cores, and at each recv-done for its peers' data to cross the
hosts' links.

`sampling` turns the chosen steps into a `Record`. `cores` and `exchanges` run one. `calibration`
fits the links so that an unchanged run matches the capture, and `whatif` applies a change.
"""
