"""Prints a bad step to stdout, or to the file named, and never flushes."""

import sys
import time

with open(sys.argv[1] if sys.argv[1:] else 1, "w") as file:
    print("step 1 res 1.0\nstep 2 res 1.0e100", file=file)
    time.sleep(600)
