"""With this folder on PYTHONPATH, every process finds the stand-in driver in place of libcuda."""

import ctypes

import standin_gpu

ctypes.CDLL = standin_gpu.with_driver(ctypes.CDLL)
