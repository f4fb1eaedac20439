"""Sharing the process with other threads, forks and signals.

- `turns`: who goes first, where the user's code is involved. No lock is held around that code.
- `changes`: changes to the whole process, which several threads may need at once.
- `forks`: locks around our own short steps, which a forked child never finds taken.
- `interrupts`: where Ctrl-C may land.
- `silence`: dropping the prints and warnings of one thread alone.
"""
