"""The command lines of nvcc and of the host compiler, each read from one table of flags."""
