__version__ = "2.13.0+cu130"
cuda = "13.0"
hip = None
xpu = None
