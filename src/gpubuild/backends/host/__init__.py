"""The host compiler and the linker, which every back end uses."""
