"""How events travel: the bus between one daemon's threads, and the link between hosts."""
