"""A graph as machine code, ready to be called."""

from __future__ import annotations

import functools
import logging
import warnings
from typing import TYPE_CHECKING

from paddle import Tensor

from ...bridge import buffers
from ...graph.simplify.pipeline import optimize
from ...ir import Graph
from ..base import DEFAULT, Executable, Fallback, backend_named
from ..frozen import parameter_positions
from .cache import cached
from .interface import Binaries
from .origins import mark_origins
from .runtime.launcher import Launcher, with_frozen, write_launcher
from .sites import Invocation
from .target import Target

if TYPE_CHECKING:
    from .inspection import Inspector


class NativeExecutable:
    program = None

    def __init__(
        self,
        graph: Graph,
        target: Target,
        *,
        freeze_params: bool = False,
        guarded: bool = False,
        inspector: Inspector | None = None,
    ) -> None:
        self._original = graph.copy() if buffers.has_other_devices() else None
        self._inspector = inspector  # Timed code writes into its memory.
        optimize(graph)
        mark_origins(graph)
        frozen = parameter_positions(graph) if freeze_params else []

        def translate() -> Binaries:
            from . import pipeline  # It is slow to import, and a cached program does without it.

            return pipeline.translate(graph, target, frozen, guarded=guarded, inspector=inspector)

        is_watched = inspector or logging.getLogger("dy2st.native").isEnabledFor(logging.DEBUG)
        options = target, frozen, guarded
        main, preparation = translate() if is_watched else cached(graph, options, translate)
        self._launch = write_launcher(main, graph.numbers)
        if preparation:
            prepare = write_launcher(preparation)
            self._launch = with_frozen(prepare, self._launch, frozen, len(graph.inputs))
        called = [site.call.op for site in main.sites if isinstance(site, Invocation)]
        self.left_to_paddle = [
            Fallback(op.name, op.location) for op in called if "action" not in op.attrs
        ]

    @property
    def __call__(self) -> Launcher:
        """A property, so that a caller who keeps it goes straight to the launcher."""
        return self._launch if self._original is None else self._on_any_device

    def _on_any_device(self, inputs: list[Tensor]) -> list[Tensor]:
        return (self._launch if buffers.is_all_on_cpu(inputs) else self._elsewhere)(inputs)

    @functools.cached_property
    def _elsewhere(self) -> Executable:
        assert self._original is not None
        warnings.warn(
            'backend="native" runs on the CPU alone, so tensors on other devices go to the '
            "default backend",
            stacklevel=2,
        )
        backend = backend_named(DEFAULT)
        return backend.compile(self._original.copy())
