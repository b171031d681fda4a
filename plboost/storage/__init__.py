"""Large arrays in memory or in mapped files, and the checksummed container of every saved file."""
