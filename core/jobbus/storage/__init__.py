"""What jobbus keeps on disk: the journal of facts, plugins' saved state, and recordings."""
