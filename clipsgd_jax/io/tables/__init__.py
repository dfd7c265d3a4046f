"""Any inputs in turn, as one run of batches in time order."""
