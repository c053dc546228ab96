"""The `cgroup` collector."""
