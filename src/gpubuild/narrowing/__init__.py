"""Leaves the unused parts of torch's headers out of a compile, and checks that this was safe."""
