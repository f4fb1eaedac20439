import runpy
from pathlib import Path

import paddle

import dy2st

gpt2 = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py"))


def test_the_exported_and_the_compiled_loop_give_eagers_tokens(tmp_path):
    paddle.seed(0)
    config = gpt2["Config"](
        vocab_size=11, n_positions=16, n_embd=16, n_layer=2, n_head=2, eos_token_id=3
    )
    model = gpt2["GPT2"](config)
    model.eval()
    gpt2["export"](model, tmp_path / "gpt2.onnx")
    exported, endings = dy2st.load(tmp_path / "gpt2.onnx"), set()
    compiled = gpt2["compiled"](model)
    for length in range(1, 17):
        for limit in (0, 6):
            args = paddle.randint(0, 11, [1, length]), paddle.to_tensor(limit)
            (tokens,) = model.generate(*args).tolist()
            assert exported(*args).tolist() == [tokens]
            with paddle.no_grad():
                assert compiled(*args).tolist() == [tokens]
            by_limit, by_context = len(tokens) == length + limit, len(tokens) == 17
            endings.add("limit" if by_limit else "context" if by_context else "stop token")
    assert endings == {"limit", "context", "stop token"}
