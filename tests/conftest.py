import os

from support import loopback

loopback.isolate()
# The tests' networks are tiny, and several workers share the cores.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")
