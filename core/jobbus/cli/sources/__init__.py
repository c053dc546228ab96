"""Where `top`, `job` and `tail` get what they show: a daemon, or else the scheduler itself."""
