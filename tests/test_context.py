"""What users have set for their own JAX code neither breaks our calls nor is changed by them."""

import contextlib
import os
import subprocess
import sys
import types

import jax
import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.engine import context, program_cache, single, tiles

SETTINGS = {
    "a mesh": lambda: jax.set_mesh(jax.make_mesh((1,), ("data",))),
    "debug_nans": lambda: jax.debug_nans(True),
    "debug_infs": lambda: jax.debug_infs(True),
    "strict promotion": lambda: jax.numpy_dtype_promotion("strict"),
    "a transfer guard": lambda: jax.transfer_guard("disallow_explicit"),
    "no jit": jax.disable_jit,
}


def test_calls_compile_and_run_under_the_users_settings(monkeypatch, quick_event_programs):
    monkeypatch.setattr(program_cache, "folder_in_use", lambda: None)
    tiles.first_state.cache_clear()
    tiles._first_by_stage.cache_clear()
    single.program.cache_clear()
    with contextlib.ExitStack() as stack:
        for setting in SETTINGS.values():
            stack.enter_context(setting())
        result = cs.track([4.0, np.nan, 4.0], counter=False, direction="down", period=0)
        assert result.estimate.tolist() == [4, 4, 4]
        assert cs.forecast(result.state, 2).median.tolist() == [4, 4]
        assert cs.Tracker(state=result.state).update(None).estimate == 4
        assert jax.config.jax_debug_nans and not jax.sharding.get_abstract_mesh().empty


def test_the_cpu_is_used_unless_a_device_is_named(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert context.device().platform == "cpu"
    gpu = types.SimpleNamespace(platform="gpu")
    monkeypatch.setattr(jax, "config", types.SimpleNamespace(jax_default_device=gpu))
    assert context.device() is gpu


SHARDED = """
import jax, jax.numpy as jnp, numpy as np, optax, clipsgd_jax as cs
from jax.sharding import PartitionSpec

with jax.set_mesh(jax.make_mesh((2,), ("data",))):
    for size in (2, 40, 768):
        params = jax.device_put(np.zeros(size, np.float32), PartitionSpec("data"))
        for ball, reach in (None, 2.5), (cs.projections.Ball(1.0), 1.0):
            tx = cs.clipped_sgd(0.5, 5.0, ball)
            for update in tx.update, jax.jit(tx.update):
                step, _ = update(params + 100, tx.init(params), params)
                np.testing.assert_allclose(step, -reach / size**0.5, rtol=1e-5)
                assert step.sharding == params.sharding
    assert cs.track([4.0, 4.0]).estimate.tolist() == [4, 4]
"""


def test_sharded_parameters_are_clipped_as_a_whole():
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", SHARDED], env=variables, check=True)
