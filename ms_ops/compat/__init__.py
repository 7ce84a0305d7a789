"""Every private name of MindSpore's, patch and version workaround, one concern to a file.

Each file says what MindSpore does and which test pins it. Unless it names versions, that holds
from 2.7 to 2.10.
"""
