import sys

from pipeline.cli import main

sys.exit(main(["campaign", *sys.argv[1:]]))
