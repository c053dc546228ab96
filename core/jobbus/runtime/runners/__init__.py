"""Running plugins of each role, so that one that fails or hangs stops nothing else."""
