"""The running daemon: threads, deadlines, expiry and self-metrics."""
