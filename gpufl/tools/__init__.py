"""The work behind diff, monitor, load, bench, doctor and demo, and the plumbing of all commands."""
