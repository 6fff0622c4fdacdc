"""`gpubuild wheels`: gives each cell of a matrix its tools, builds its wheel and tries it."""
