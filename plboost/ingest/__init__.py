"""From frames, scans and streams to column views."""
