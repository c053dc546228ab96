"""The link between hosts: an agent's uplink to each hub, and the hub's end."""
