"""Label tables, and Raven and Audacity annotations."""
