"""Write a folder that stands for what users hold from a release: states and programs.

Run it once, with that release installed: ``python pin.py CHECKOUT FOLDER``. Each state is taken
part-way through noisy, moving data, and beside it go the later rows and the release's answers.
With a folder alone, it writes only the states of ``track``, ``regress`` and ``classify``.
A kind that is added here is not in the folders of earlier releases.
"""

import contextlib
import gzip
import json
import pickle
import re
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import clipsgd_jax as cs
from clipsgd_jax.cli import main

CUT, ROWS = 1207, 1407
TIME = np.arange(ROWS)


def squared(params, sample):
    return jnp.sum((params - sample) ** 2)


ESTIMATORS = {
    "clipped_sgd": lambda: cs.ClippedSGD(cs.losses.mean, 0.05, 5.0),
    "from_optax": lambda: cs.from_optax(cs.losses.mean, optax.adam(0.05)),
    "tuning_mean": lambda: cs.SelfTuning(cs.losses.mean),
    "tuning_regression": lambda: cs.SelfTuning(cs.losses.linear_regression),
    "tuning_logistic": lambda: cs.SelfTuning(cs.losses.logistic),
    "tuning_general": lambda: cs.SelfTuning(squared),
}
TRANSFORMATIONS = {
    "optax_clipped_sgd": lambda: optax.chain(cs.clipped_sgd(0.05, 5.0)),
    "optax_self_tuning": lambda: optax.chain(cs.self_tuning()),
}
COMMANDS = {
    "track": "track log.csv --by host",
    "joint": "track log.csv --by host --joint --period 24",
    "regress": "fit log.csv --by host --target latency",
    "classify": "fit log.csv --target slow --columns load",
}
# Each job has read the first export of a dated log. The second repeats its last 40 rows.
DATED_COMMANDS = {
    "dated": "track {} --by host --columns load --bands --expire 2d --incidents incidents.jsonl",
    "dated_parquet": "track {} --by host --columns load",
    "dated_forecast": "forecast {} --by host --columns load --steps 24",
    "dated_fit": "fit {} --target load --columns host",
}
EXPORTS = np.s_[:700, 660:]


def samples(name, rows):
    labelled = {"tuning_regression": rows["y"], "tuning_logistic": rows["y"] > 0}
    return (rows["x"], labelled[name]) if name in labelled else rows["x"] + 20


def transformed(tx, carry, values):
    def step(carry, sample):
        params, state = carry
        gradient = jax.grad(squared)(params, sample)
        updates, state = tx.update(gradient, state, params, value_fn=squared, sample=sample)
        return (params + updates, state), None

    return jax.lax.scan(step, carry, values)[0]


def call(rows, **options):
    """The call that a case's rows are for."""
    keys = rows.get("keys")
    if "values" in rows:
        return cs.track(rows["values"], time=rows.get("time"), keys=keys, **options)
    if "text" in rows:
        X = pd.DataFrame({"a": rows["X"][:, 0], "kind": rows["text"]})
        return (cs.classify if rows["y"].dtype.kind == "U" else cs.regress)(X, rows["y"], **options)
    model = cs.classify if rows["y"].dtype.kind == "U" else cs.regress
    return model(pd.DataFrame(rows["X"], columns=["a", "b", "c"]), rows["y"], keys=keys, **options)


def cases(random):
    """Each case's rows, the truth that they are noise around, and its options."""

    def noise(*shape):
        return random.normal(size=(ROWS, *shape))

    level, keys = 5000 + 6 * np.sin(TIME / 300), random.integers(0, 3, ROWS)
    shaped = level + 40 * np.sin(2 * np.pi * TIME / 24) ** 3
    columns = np.c_[level, 1e-3 * level, -level]
    X = noise(3) * [1, 1e-3, 50] + [0, 1, 1e4]
    slopes = np.c_[2 + np.sin(TIME / 900), np.full(ROWS, -1000), np.full(ROWS, 0.01)]
    line = ((X - [0, 1, 1e4]) * slopes).sum(axis=1)
    chance = 1 / (1 + np.exp(-line))
    yield "track", {"values": level + noise(), "truth": level}, {"patience": 30}
    keyed = level + 100 * keys
    yield "keyed", {"values": keyed + noise(), "truth": keyed, "keys": keys}, {}
    yield "period", {"values": shaped + noise(), "truth": shaped}, {"period": 24}
    yield "joint", {"values": columns + noise(3) * [1, 1e-3, 1], "truth": columns}, {"joint": True}
    yield "regress", {"X": X, "y": line + 70 + noise() / 2, "truth": line + 70}, {}
    apart = line * (1 - keys)
    yield "keyed_regress", {"X": X, "y": apart + noise() / 2, "truth": apart, "keys": keys}, {}
    labels = np.where(random.random(ROWS) < chance, "spam", "ham")
    yield "classify", {"X": X, "y": labels, "truth": chance}, {"positive": "spam"}

    time = np.datetime64("2026-01-01T00", "s") + np.timedelta64(1, "h") * TIME
    yield "dated", {"values": shaped + noise(), "truth": shaped, "time": time}, {}
    hosts, apart = np.array(["web", "db"])[TIME % 2], shaped[TIME // 2] + 100 * (TIME % 2)
    rows = {"values": apart + noise(), "truth": apart, "time": time[TIME // 2], "keys": hosts}
    yield "dated_keys", rows, {}
    both = np.c_[shaped, -shaped]
    yield "dated_joint", {"values": both + noise(2), "truth": both, "time": time}, {"joint": True}
    total = np.cumsum(level + noise())
    yield "counter", {"values": total, "truth": level, "time": 60.0 * TIME}, {"counter": True}
    kind = random.choice(["x", "y", "z"], ROWS)
    line = 2 * X[:, 0] + 3 * (kind == "x")
    yield "text", {"X": X, "text": kind, "y": line + noise() / 2, "truth": line}, {}
    labels = np.array(["low", "middle", "high"])[np.digitize(line + noise() / 2, [0, 2])]
    rows = {"X": X, "text": kind, "y": labels, "truth": labels}
    yield "classes", rows, {"classes": ["low", "middle", "high"]}


def pin_streams(folder, random):
    for name, rows, options in cases(random):
        state = call({key: each[:CUT] for key, each in rows.items()}, **options).state
        cs.save(folder / f"{name}.state", state)
        later = {key: each[CUT:] for key, each in rows.items()}
        result = call(later, state=state)
        predicted = result.expected if "values" in rows else result.prediction
        answers = {"predicted": predicted, "score": result.score, "alarm": result.alarm}
        np.savez_compressed(folder / f"{name}.npz", params=state.params, **later, **answers)


def pin_estimators(folder, random):
    x = (random.standard_t(3, (400, 3)) + np.sin(TIME[:400, None] / 99)).astype(np.float32)
    rows = {"x": x, "y": (x @ [1, -2, 0.5] + random.normal(size=400)).astype(np.float32)}
    first, later = ({k: v[part] for k, v in rows.items()} for part in np.s_[:350, 350:])
    ends = {}
    for name, build in ESTIMATORS.items():
        state, _ = cs.run(build(), build().init(jnp.zeros(3)), samples(name, first))
        cs.save(folder / f"{name}.state", state)
        ends[name] = cs.run(build(), state, samples(name, later))[0].params
    for name, build in TRANSFORMATIONS.items():
        carry = transformed(build(), (jnp.zeros(3), build().init(jnp.zeros(3))), first["x"] + 20)
        cs.save(folder / f"{name}.state", carry)
        ends[name] = transformed(build(), carry, later["x"] + 20)[0]
    np.savez_compressed(folder / "estimators.npz", **later, **ends)


def pin_commands(folder, random):
    """Each job has read the first 700 rows of the log. ``region`` and ``cached`` are not used."""
    hour, is_web = TIME[:800] // 2, TIME[:800] % 2 == 0
    load = 50 + 5 * np.sin(hour / 60) + random.normal(0, 3, 800)
    latency = np.where(is_web, 20, 45) + load / 2 + random.normal(0, 0.5, 800)
    log = pd.DataFrame({"ts": hour, "host": np.where(is_web, "web", "db")}).assign(
        region=random.choice(["eu", "us"], 800),
        cached=random.choice(["true", "false"], 800),
        load=load.round(2),
        latency=latency.round(2),
        slow=np.where(load + random.logistic(size=800) > 50, "yes", "no"),
    )
    log.to_csv(folder / "log.csv", index=False)
    for name, line in COMMANDS.items():
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            arguments = f"{line} --state job.state --out out.csv".split()
            log[:700].to_csv("log.csv", index=False)
            assert main.execute(arguments) == 0
            shutil.copy("job.state", folder / f"command_{name}.state")
            log.to_csv("log.csv", index=False)
            assert main.execute(arguments) == 0
            output = gzip.compress(Path("out.csv").read_bytes(), mtime=0)
            (folder / f"command_{name}.csv.gz").write_bytes(output)


def dated_arguments(name, export):
    """A dated job's command line for its first or second export, in the working folder."""
    ending = "parquet" if "parquet" in name else "csv"
    line = DATED_COMMANDS[name].format(f"export-{export}.{ending}")
    return f"{line} --state job.state --out out.{ending}".split()


def pin_dated_commands(folder, random):
    """A job's folder is as it stood between the two exports; ``whole`` has the final output."""
    hour, is_web = TIME[:800] // 2, TIME[:800] % 2 == 0
    load = np.where(is_web, 50, 80) + 10 * np.sin(2 * np.pi * hour / 24) + random.normal(size=800)
    load[[400, 698, 750]] += 40
    time = np.datetime64("2026-01-01T00", "s") + np.timedelta64(1, "h") * hour
    log = pd.DataFrame({"ts": time, "host": np.where(is_web, "web", "db"), "load": load.round(2)})
    for name in DATED_COMMANDS:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            for export, rows in enumerate(EXPORTS):
                path = dated_arguments(name, export)[1]
                (log[rows].to_parquet if "parquet" in name else log[rows].to_csv)(path, index=False)
            assert main.execute(dated_arguments(name, 0)) == 0
            shutil.copytree(".", "job", ignore=shutil.ignore_patterns(".*", "job"))
            assert main.execute(dated_arguments(name, 1)) == 0
            out = dated_arguments(name, 1)[-1]
            (pd.read_parquet if "parquet" in name else pd.read_csv)(out).to_parquet("job/whole")
            shutil.make_archive(str(folder / f"command_{name}"), "zip", "job")


def pin_pickles(folder):
    """A state and a ``Tracker`` as ``pickle`` wrote them, from the case "dated_keys"."""
    state = cs.load(folder / "dated_keys.state")
    pickled = pickle.dumps({"state": state, "tracker": cs.Tracker(state=state, max_keys=5)})
    (folder / "dated_keys.pickle.gz").write_bytes(gzip.compress(pickled, mtime=0))


def sweep(checkpoint, **options):
    estimator, grid = ESTIMATORS["clipped_sgd"](), {"learning_rate": [0.01, 0.1]}
    stream = cs.streams.Mean(2, cs.streams.RandomWalk(0.02), cs.streams.Pareto(2.5))
    return cs.sweep(estimator, stream, grid, steps=50, seeds=2, checkpoint=checkpoint, **options)


def examples(checkout):
    """The Python blocks of each page of the manual, and the walk-through's command lines."""
    found = {}
    for page in [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]:
        for language in ["python", *["sh"] * (page.stem == "walkthrough")]:
            blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
            if blocks:
                found[f"{page.stem}.{language}"] = "\n".join(blocks).splitlines()
    return found


def pin_release(checkout, folder):
    for pin in (pin_estimators, pin_commands, pin_dated_commands):
        pin(folder, np.random.default_rng(0))
    pin_pickles(folder)
    sweep(folder / "sweep")
    (folder / "examples.json").write_text(json.dumps(examples(checkout), indent=1) + "\n")


if __name__ == "__main__":
    *checkout, folder = (Path(each).resolve() for each in sys.argv[1:])
    folder.mkdir()
    pin_streams(folder, np.random.default_rng(0))
    if checkout:
        pin_release(*checkout, folder)
