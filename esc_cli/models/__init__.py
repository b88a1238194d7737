"""The networks: a fixed front end, then a learned body."""
