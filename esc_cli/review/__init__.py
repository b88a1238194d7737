"""Checking sounds by ear in a browser, and learning a detector from the answers."""
