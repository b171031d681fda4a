"""The public objects. This is the only layer that knows Polars."""
