"""Runs a command, and prints its wall time and the peak memory of its fullest process.

A child starts with its parent's peak, so the parent has to be as small as this one.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start_s = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    wall_s = time.perf_counter() - start_s
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak_bytes = peak * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"wall_s": wall_s, "peak_mb": peak_bytes / 1e6}))
    sys.exit(status)
