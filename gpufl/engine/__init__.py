"""The joins, filters and interval arithmetic that the sections, the page and the exports share.

All timed rows take one path. A SelectedCapture (selection.py) gives a ProcessView of each process,
which knows the joins between its tables and which of its rows are selected. Rows stay packed: a
field that many rows repeat is held once in a template, and each row has its template's index.
"""
