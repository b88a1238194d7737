"""Recipes: the YAML files that say exactly what a command does."""
