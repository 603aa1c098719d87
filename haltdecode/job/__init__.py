"""Failures of the job itself: errors in its processes, launchers' reports, and lost peers."""
