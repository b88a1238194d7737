"""Cross-validation: features, batches, the one training loop, and export."""
