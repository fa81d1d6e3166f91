"""Whole experiments. A config file fills these dataclasses, and flags override their fields."""
