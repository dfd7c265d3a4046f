"""What the cells of a table mean: its layout, columns, numbers, times and keys."""
