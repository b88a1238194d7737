"""Finding sounds in an archive by words or by example, through an index of its embeddings."""
