"""The schema of settings, and the sections that readers, models and estimators are given.

`hierjax.config` assembles these sections into experiments, and exports the public ones.
"""
