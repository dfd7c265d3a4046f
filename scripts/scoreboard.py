"""Score the library on real and synthetic streams. docs/scoreboard.md is the manual."""

from clipsgd_jax.cli.runtime import configure

if __name__ == "__main__":
    configure(experiments=True)  # Before JAX is imported.
    from evaluation.command import main

    main()
