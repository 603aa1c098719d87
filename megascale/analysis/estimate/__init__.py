"""Answer from an HLO dump, before any run. Every time here is an estimate."""
