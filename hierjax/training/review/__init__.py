"""Finds the labels of a run's data that deserve a second look.

`examples` reads them, `folds` predicts each one without its label, `ranking` puts them in order,
and `report` writes the table and the page.
"""
