"""What converted code shares with the rest of the process: its threads, loaders and settings."""

from ...state.registry import Overrides
from . import default_dtype, flags, loaders, threads

OVERRIDES = Overrides()
for _module in (default_dtype, flags, loaders, threads):
    OVERRIDES.include(_module.OVERRIDES)
