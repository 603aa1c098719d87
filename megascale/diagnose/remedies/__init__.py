"""The remedy for each kind of finding, as data: one TOML file for each subject."""
