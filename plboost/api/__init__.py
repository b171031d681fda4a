"""The public objects: `fit`, `cv`, `Model`, `Dataset` and prediction."""
