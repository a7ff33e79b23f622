"""Readers of cell grids. `delimited` and `workbook` produce the cells, and `table` the rows."""
