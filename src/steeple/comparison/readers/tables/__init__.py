"""Reading tables of results as people and tools save them. Every module but `headings` imports pandas.

- `sheet`: a file or a data frame as a table of text cells, which `steeple.common.sheets` has parsed.
- `rllib`, `trackers` and `steeple_exports`: rearrange the sheets of particular tools into the usual layout.
- `columns`: works out what each column means, from the `headings` and the cells.
- `rows`: works out which rows are one training. `labels` encodes the columns of names.
- `reader`: runs those steps, and returns the runs. Start here.
"""
