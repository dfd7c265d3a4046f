"""States of the pure estimators, saved after 300 rows in format 3, carry on.

They hold a method's arrays and no summary. So whoever changes those arrays must migrate them in
``state/trees.py``, where ``parts.summarise`` and ``parts.start`` can serve.
"""

from pathlib import Path

import jax
import numpy as np
import pytest

import clipsgd_jax as cs

pytestmark = pytest.mark.slow

FOLDER, CUT = Path(__file__).parent / "format3", 300
HOUR = np.arange(320)
NOISE = np.sin(HOUR**2.0) / 2  # Not drawn at random, so that no version of NumPy can change it.
LEVEL = 50 + 10 * np.sin(2 * np.pi * HOUR / 24)
X = np.column_stack([np.sin(0.7 * HOUR**2.0), np.cos(1.3 * HOUR**2.0)])
LINE = 3 * X[:, 0] - X[:, 1] + 20
# The estimator, its start, its samples, the truth and the mean error that is allowed.
CASES = {
    "series": (cs.estimators.Series(), 0.0, (LEVEL + NOISE, 3600 * HOUR), LEVEL, 0.5),
    "regression": (cs.estimators.Regression(), np.zeros(2), (X, LINE + NOISE), LINE, 0.2),
    "classification": (cs.estimators.Classification(), np.zeros(2), (X, LINE > 20), LINE > 20, 0.1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_saved_state_knows_at_once_what_it_had_learned(name):
    estimator, start, samples, truth, error = CASES[name]
    run = jax.jit(cs.run, compiler_options={"xla_backend_optimization_level": 0})
    later = jax.tree.map(lambda rows: rows[CUT:], samples)
    state = cs.load(FOLDER / f"{name}.state")
    alike = cs.load(FOLDER / f"{name}.state", like=estimator.init(start))
    jax.tree.map(np.testing.assert_array_equal, state, alike)
    _, info = run(estimator, state, later)
    assert np.abs(info.expected - truth[CUT:].astype(np.float32)).mean() < error
