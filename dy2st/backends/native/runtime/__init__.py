"""What runs beside compiled code: its launcher, the Python that it calls, and the thread pool."""
