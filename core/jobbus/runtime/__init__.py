"""Running a configuration.

`Daemon` decides when to tick and to reload. `MainLoop` moves events from collectors to the
`Pipeline`, and its output to sinks. `Pipeline` runs the processors and commits their work. Each
plugin has a runner, which contains its failures.
"""
