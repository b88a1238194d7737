"""PlayItBack: listen, pick the telling segments, replay them slower, decide again."""
