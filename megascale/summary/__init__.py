"""One host's trace in, a small summary out. Only summaries meet, so memory follows one host."""
