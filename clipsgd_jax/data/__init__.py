"""Times, keys, labels, missing values and tables in memory. It imports nothing else of ours."""
