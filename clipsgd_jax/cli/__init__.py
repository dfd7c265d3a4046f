"""The ``clipsgd`` command, one file per subcommand."""
