"""Every conformance program does the same converted, saved and exported as it does eagerly."""

import pytest

import dy2st
from tests.conformance import judge
from tests.conformance.case import all_cases

every_program = pytest.mark.parametrize("item", all_cases(), ids=lambda item: item.name)


def judge_export(item, export):
    try:
        judge.judge_export(item, export)
    except judge.NotExportableError as reason:
        pytest.skip(f"No file stands for this program: {reason}")


@every_program
def test_converts_to_one_program_that_matches_eager(item):
    judge.judge_conversion(item, dy2st.to_static)


@every_program
def test_saved_model_matches_eager(item, tmp_path):
    def export(subject, spec):
        dy2st.save(subject, tmp_path / "model", spec)
        return judge.run_saved(tmp_path / "model")

    judge_export(item, export)


@every_program
def test_onnx_file_matches_eager(item, tmp_path):
    def export(subject, spec):
        dy2st.export_onnx(subject, tmp_path / "model.onnx", spec)
        return judge.run_onnx(tmp_path / "model.onnx")

    judge_export(item, export)
