#!/bin/sh
# Gradient descent on a narrow bowl: too low a rate is slow, and too high a rate overshoots.
awk -v rate="$RATE" -v steps="$STEPS" 'BEGIN {
    x = y = 1
    for (i = 0; i < steps; i++) { x -= rate * x; y -= rate * 10 * y }
    print "error:", x * x + 10 * y * y
}'
