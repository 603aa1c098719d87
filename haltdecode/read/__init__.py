"""Turn files into log records and tool readings, each with its host, time, file and line."""
