"""The label record, and the tables, annotation files and folder layouts that hold it."""
