"""Running one experiment in a child process: starting it, reading it, stopping it."""
