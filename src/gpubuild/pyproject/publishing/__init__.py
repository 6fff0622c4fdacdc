"""What turns built wheels into a release: the matrix, names, tags, an index and a workflow."""
