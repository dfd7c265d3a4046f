"""What follows one series: its level and its repeating shape."""
