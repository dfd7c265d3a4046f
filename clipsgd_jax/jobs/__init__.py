"""One job behind every interface: NumPy in and out, with keys, limits and incidents."""
