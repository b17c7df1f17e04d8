"""Runs, steps and their totals, as the API, the terminal and the console present them."""
