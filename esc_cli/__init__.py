"""Environmental sound classification."""
