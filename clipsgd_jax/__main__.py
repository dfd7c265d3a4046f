"""``python -m clipsgd_jax`` is the ``clipsgd`` command."""

from clipsgd_jax.cli.main import main

if __name__ == "__main__":
    main()
