"""What the library is compared with: trivial baselines, and methods tuned in hindsight."""
