"""A stand-in for CANN, over which MindSpore's real Ascend plugin loads in a child process.

It shows which kernels are chosen and launched, with their dtypes and shapes. It says nothing of
what a device computes, or how fast.
"""
