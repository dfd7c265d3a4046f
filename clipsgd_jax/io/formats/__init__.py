"""Files and pipes in each format, as blocks of cells."""
