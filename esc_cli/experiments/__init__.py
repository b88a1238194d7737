"""The papers' tables, and the preview of between-class mixing."""
