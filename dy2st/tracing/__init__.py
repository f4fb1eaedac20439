"""From a call to a traced graph, and the guards and cache by which later calls reuse it."""
