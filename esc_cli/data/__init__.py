"""Sources of labelled sound, folds, and the prepared store."""
