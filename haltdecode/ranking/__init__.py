"""Order the incidents of all hosts so that the root cause comes first."""
