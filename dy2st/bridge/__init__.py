"""Every private Paddle API and every patch, and nothing else."""

from .versions import refuse_if_too_old

refuse_if_too_old()  # before a module here fails on some name that an old Paddle lacks
