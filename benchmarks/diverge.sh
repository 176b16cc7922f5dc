#!/bin/sh
# Waits a moment, then prints a bad line with the time in it, and would go on for ever.
sleep "0.3$1"
echo "at $(date +%s.%N) size 1e9"
exec sleep 600
