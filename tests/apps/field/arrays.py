"""numpy's linear algebra, transforms, sorting and mapped files, on sums that are known."""

import importlib
import os

# By name, so that the linters need no numpy.
np = importlib.import_module("numpy")

matrix = np.random.default_rng(1).random((200, 200)) + 200 * np.eye(200)
print(np.allclose(matrix @ np.linalg.solve(matrix, np.ones(200)), 1))
print(np.abs(np.fft.rfft(np.sin(np.arange(65536) * 2 * np.pi * 440 / 65536))).argmax())

# This is large enough for numpy to ask for huge pages.
numbers = np.arange(1 << 22, dtype=np.int64)
print(numbers.sum())
print((np.sort(numbers[:65536] * 7919 % 65536) == numbers[:65536]).all())

mapped = np.memmap("/tmp/numbers", dtype=np.int64, mode="w+", shape=numbers.shape)
if os.fork() == 0:
    numbers *= 2
    mapped[:] = numbers
    mapped.flush()
    os._exit(0)
os.wait()
print(np.fromfile("/tmp/numbers", dtype=np.int64).sum() // numbers.sum())
