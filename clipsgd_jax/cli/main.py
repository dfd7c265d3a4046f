"""The entry point. Commands import JAX only when they run."""

from cyclopts import App

app = App(name="clipsgd", help="Estimate a moving quantity from a drifting, corrupted stream.")


def main() -> None:
    app()
