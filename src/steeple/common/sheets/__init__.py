"""Reading tables as people save them.

- `file_formats` parses CSV, JSON, Parquet or a data frame into a `text_table`, whose cells are all text.
- `numerals` reads the numbers in those cells.
"""
