"""Has every name, so that the tests can see which ones the drop-in leaves to torch."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return f"torch's {name}"
