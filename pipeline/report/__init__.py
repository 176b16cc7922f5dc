"""Results for people: files, tables and live progress."""
