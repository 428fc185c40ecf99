import json

import pytest

from s1hpc.engines.support import check_engine
from s1hpc.errors import UserError
from vllm_support import need_vllm


@pytest.mark.vllm
def test_vllm_is_asked_about_architectures_that_transformers_lacks(tmp_path):
    need_vllm()

    def check(model_type, architecture):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type, "architectures": [architecture]}))
        check_engine("me/model", tmp_path, "cuda", "vllm", 4096, {})

    check("internlm2", "InternLM2ForCausalLM")
    with pytest.raises(UserError, match="vLLM does not know the architecture of me/model, NewForCausalLM"):
        check("new", "NewForCausalLM")
