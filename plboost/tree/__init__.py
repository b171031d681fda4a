"""Growing one tree: which nodes, in which order, under which constraints."""
