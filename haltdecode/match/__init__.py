"""Find the errors in log records, and return them as events."""
