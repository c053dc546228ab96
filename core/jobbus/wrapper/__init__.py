"""Running one command as a job, for `jobbus exec`.

The supervisor is the command's parent, and imports only the standard library, as do the relays of
the command's output. The observer, which runs the pipeline, and the writing of the results each get
a process that can fail alone.
"""
