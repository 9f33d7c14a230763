"""`inspect`: how a table will be read, what would stop a run, and a draft of study.toml."""
