"""Running model files: scores, events and output formats. Needs neither torch nor pandas."""
