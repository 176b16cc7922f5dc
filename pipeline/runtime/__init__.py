"""Dragon: starting it, placing things on its nodes, cleaning up after it, and every patch to it."""
