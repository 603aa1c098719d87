"""Turn measurements into the verdict and the findings. Thresholds and remedies live here."""
