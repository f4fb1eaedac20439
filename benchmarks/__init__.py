"""The measurements behind docs/performance.md. Run each as `python -m benchmarks.NAME`."""

import os
import warnings

# Paddle reads this on import. Every contender gets one thread.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["DY2ST_CACHE_DIR"] = os.devnull  # A first call compiles.
warnings.filterwarnings("ignore")
