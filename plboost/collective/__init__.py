"""Collective communication: how the machines of a cluster combine their statistics."""
