"""Between torch and model files: writing them, reading them back, and quantising them."""
