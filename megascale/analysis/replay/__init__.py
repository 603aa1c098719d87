"""Predict the step under a change, by running a sample of the recorded steps again.

Each device's own work and each copy take as long as they did. Each transfer keeps its bytes, its
share of the links and any delay. Only the waits are worked out afresh.

`sampling` chooses hosts and steps. `recording` reads their times into a `Record`, through
`stretches`, `pieces`, `stages`, `shares` and `exchanges`. `changes` puts other times in their
place, `run` plays a record, and `whatif` compares two plays.
"""
