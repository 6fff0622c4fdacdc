"""`--verify`: compares the code of a narrowed build with that of the build as written."""
