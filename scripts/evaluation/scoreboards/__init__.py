"""The sections of the scoreboard. Each turns a ``Request`` into a ``Board``."""
