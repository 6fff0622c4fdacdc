"""The narrower, which removes the unused parts of torch's headers from preprocessed C++.

It runs as a build step, in a new process for each source and target, so it imports only the
standard library. docs/narrowing.md has the rule that it applies, and `main` lists its modules.
"""
