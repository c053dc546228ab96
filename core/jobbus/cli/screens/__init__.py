"""What the commands print. Users' text goes through `text`, so it is never markup or an escape."""
