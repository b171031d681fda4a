"""From frames, scans and streams to column views. With `api/` and `explain/`, it is all that knows Polars."""
