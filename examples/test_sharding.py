"""A sharding test that needs no TPU. Put your own step in place of `compile_step`.

pip install "jax[tpu]" pytest
pytest examples/test_sharding.py --megascale-update  # once, and commit baselines/
pytest examples/test_sharding.py
"""

from dump_without_a_tpu import compile_step

import megascale


def test_the_step_is_no_worse_than_its_baseline(megascale_baseline):
    megascale_baseline(compile_step())


def test_the_step_keeps_its_budgets():
    result = megascale.check(compile_step(), max_hbm_bytes="12GB", forbid="weights_over_dcn")
    assert result.passed, result
