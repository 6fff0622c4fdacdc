"""Runs other programs with the drop-in in place of torch's builder, changing nothing on disk."""
