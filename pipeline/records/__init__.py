"""What is stored in an output folder, and how it is written and read."""
