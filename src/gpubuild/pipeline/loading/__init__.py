"""The check that a library which has just been linked will load."""
