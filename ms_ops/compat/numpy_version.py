"""Refuses a NumPy under which MindSpore fails later, with an error that does not say why."""

import numpy

if int(numpy.__version__.split(".")[0]) >= 2:
    raise ImportError(
        f"MindSpore is built against NumPy 1 and breaks under NumPy {numpy.__version__}. "
        'Fix: pip install "numpy<2"'
    )
