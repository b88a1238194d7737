"""CLAP, a pretrained encoder that maps sound and English text into one space."""
