"""What follows one series: its clock, its cycles, its level and its forecasts."""
