"""A client of ryarn that keeps running, on its Python package.

For each number on stdin it runs that many empty tasks as one job, and prints the seconds from
submission to the end.
"""

import sys
import time

import ryarn

cluster = ryarn.Cluster()
for line in sys.stdin:
    # HyperQueue's client has the same pause.
    time.sleep(0.1)
    began = time.perf_counter()
    cluster.submit(["/bin/true"], tasks=int(line)).wait()
    print(time.perf_counter() - began, flush=True)
