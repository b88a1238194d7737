"""The recipes that ship with esc, installed as `esc_cli.shipped_recipes`."""
