"""Random C++ programs that would still compile, and mean something else, without a declaration.

Each is built narrowed by gpubuild and as written by the plain compiler, and both are run:

    PYTHONPATH=tests python -m generated --count 500     # seeds 0 to 499
    PYTHONPATH=tests python -m generated --seed 17       # one program, in a reference of its own
    PYTHONPATH=tests python -m generated --seed 17 --show
"""
