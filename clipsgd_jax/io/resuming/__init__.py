"""What a job remembers of its input and output, so that no row is lost or learned twice."""
