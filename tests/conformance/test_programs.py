"""Every conformance program does what it does eagerly, on each backend and as each file."""

import dataclasses
import functools

import pytest

import dy2st
from tests.conformance import judge
from tests.conformance.case import all_cases


def each(cases):
    return pytest.mark.parametrize("item", cases, ids=lambda item: item.name)


EXPORTABLE = [item for item in all_cases() if item.is_exportable]


@pytest.mark.parametrize("backend", ["paddle", "native"])
@each(all_cases())
def test_converts_to_one_program_that_matches_eager(item, backend):
    judge.judge_conversion(item, functools.partial(dy2st.to_static, backend=backend))


@each(EXPORTABLE)
def test_saved_model_matches_eager(item, tmp_path):
    def export(subject, spec):
        dy2st.save(subject, tmp_path / "model", spec)
        return judge.run_saved(tmp_path / "model")

    judge.judge_export(item, export)


@each(EXPORTABLE)
def test_onnx_file_matches_eager(item, tmp_path):
    def export(subject, spec):
        dy2st.export_onnx(subject, tmp_path / "model.onnx", spec)
        return judge.run_onnx(tmp_path / "model.onnx")

    judge.judge_export(item, export)


@each(EXPORTABLE)
def test_runs_on_onnxruntime_as_in_eager(item):
    inference = dataclasses.replace(item, grad=False, tol=max(item.tol, 1e-4))
    judge.judge_conversion(inference, functools.partial(dy2st.to_static, backend="onnxruntime"))
