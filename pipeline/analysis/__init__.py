"""Computing results from the records: the comparison of settings, and replay."""
