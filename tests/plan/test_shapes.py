"""Sizes counted from a config, against the models that transformers builds from it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hub_server import LLAMA_70B
from s1hpc.models.files import find_model
from s1hpc.models.shapes import OTHER_NAMES, Shape, known_shape, shape_of


def built_parameters(config):
    import torch
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config.get_text_config()).num_parameters()


@pytest.mark.parametrize(
    "model_type",
    [
        *("llama", "phi3", "gemma2", "gpt2", "gpt_neox", "falcon", "opt"),
        *("mixtral", "qwen2_moe", "qwen3_moe", "deepseek_v3", "gpt_oss", "glm4_moe"),
        *("gemma3", "llama4", "mistral3"),
    ],
)
def test_dense_sparse_and_nested_models_are_counted(tmp_path, model_type):
    from transformers import AutoConfig

    config = AutoConfig.for_model(model_type)
    config.save_pretrained(tmp_path)
    assert known_shape(str(tmp_path)).parameters == pytest.approx(built_parameters(config), rel=0.025)


def test_what_gemma_3_leaves_unstated_is_what_transformers_fills_in():
    from transformers import AutoConfig

    decoder = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    filled = AutoConfig.for_model("gemma3", text_config=decoder)
    assert shape_of({"model_type": "gemma3", "text_config": decoder}) == shape_of(filled.to_dict())


@pytest.mark.parametrize("model_type", ["t5", "mamba", "jamba", "nemotron_h"])
def test_a_model_that_cannot_be_counted_gets_no_size(model_type):
    from transformers import AutoConfig

    assert shape_of(AutoConfig.for_model(model_type).to_dict()) is None


@pytest.mark.parametrize(
    ("quantisation", "gigabytes"),
    [
        (None, 141),
        ({"quant_method": "fp8"}, 73),
        ({"quant_method": "awq", "bits": 4}, 38),
        ({"quant_method": "mxfp4"}, 38),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "config_groups": None}, 38),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 38),
        ({"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": {"num_bits": 4}}}}, 38),
    ],
)
def test_quantised_weights_take_less_room(quantisation, gigabytes):
    assert round(shape_of(LLAMA_70B | {"quantization_config": quantisation}).weight_bytes(2) / 1e9) == gigabytes


def test_the_shipped_sizes_are_those_of_the_real_config(smollm):
    assert known_shape("HuggingFaceTB/SmolLM2-135M-Instruct") == known_shape(str(smollm))


def test_a_config_may_hold_infinity(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B | {"time_step_limit": [0, float("inf")]}))
    assert known_shape(str(tmp_path)) == shape_of(LLAMA_70B)


KEYS = st.sampled_from(sorted({*LLAMA_70B, *OTHER_NAMES, "text_config", "quantization_config", "layer_types"}))
VALUES = st.sampled_from([None, 0, -1, 1.5, True, "8", [], [4, 8], {}, {"bits": "x"}])


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_no_config_makes_the_count_fail(damage):
    shape = shape_of(LLAMA_70B | damage)
    assert shape is None or (isinstance(shape, Shape) and shape.parameters > 0)


def test_the_cache_is_read_at_the_revision_that_was_asked_for(tmp_path):
    repository = tmp_path / "hub/models--me--model"
    for commit in ("old", "new"):
        (repository / "snapshots" / commit).mkdir(parents=True)
        (repository / "snapshots" / commit / "config.json").write_text(json.dumps({"commit": commit}))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("old")
    (repository / "refs/v2").write_text("new")

    def commit(revision):
        files = find_model(f"me/model{revision}", {"HF_HUB_CACHE": str(tmp_path / "hub")})
        return files and files.config["commit"]

    assert [commit(revision) for revision in ("", "@v2", "@new", "@v3")] == ["old", "new", "new", None]
