"""L1 distances on a GPU, through CuPy. Importing this module does not initialize CUDA."""

import importlib
import importlib.util
import subprocess
import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import format_install_command

PROBE_TIMEOUT_SECONDS = 60
THREADS_PER_BLOCK = 256
THREADS_PER_PAIR = 8  # adjacent threads, which together read one 128-byte cache line
LOAD_BYTES = 16  # the size of the uint4 that a thread reads
MAX_QUERIES_PER_LAUNCH = 65_535  # CUDA's limit on gridDim.y

# `__vsadu4` sums the absolute differences of four unsigned bytes. Flipping the sign bits makes
# int8 values unsigned and preserves their differences. No thread returns early, because the
# shuffle needs the whole warp.
KERNEL_SOURCE = """
__device__ unsigned int sum_differences(unsigned int a, unsigned int b) {
    return __vsadu4(a ^ 0x80808080u, b ^ 0x80808080u);
}

extern "C" __global__ void compute_l1(
    const uint4* queries, const uint4* vectors, int* distances,
    long long vector_count, int loads_per_vector
) {
    long long row = ((long long) blockIdx.x * blockDim.x + threadIdx.x) / THREADS_PER_PAIR;
    int lane = threadIdx.x % THREADS_PER_PAIR;
    unsigned int sum = 0;
    if (row < vector_count) {
        const uint4* query = queries + (long long) blockIdx.y * loads_per_vector;
        const uint4* vector = vectors + row * loads_per_vector;
        for (int index = lane; index < loads_per_vector; index += THREADS_PER_PAIR) {
            uint4 a = query[index], b = vector[index];
            sum += sum_differences(a.x, b.x) + sum_differences(a.y, b.y)
                + sum_differences(a.z, b.z) + sum_differences(a.w, b.w);
        }
    }
    for (int offset = THREADS_PER_PAIR / 2; offset > 0; offset /= 2) {
        sum += __shfl_down_sync(0xffffffffu, sum, offset, THREADS_PER_PAIR);
    }
    if (lane == 0 && row < vector_count) distances[blockIdx.y * vector_count + row] = sum;
}
"""


def import_cupy() -> Any:
    """Import and return CuPy, which is an optional dependency."""
    return importlib.import_module("cupy")


def upload_array(array: NDArray[Any]) -> Any:
    """Return a copy of `array` in device memory."""
    device_array = import_cupy().empty(array.shape, array.dtype)
    # `cupy.asarray` would retain a second copy in pinned host memory.
    device_array.set(np.ascontiguousarray(array))
    return device_array


def upload_vectors(vectors: NDArray[np.int8]) -> Any:
    """Copy `vectors` to the device, zero-padding each row to a multiple of `LOAD_BYTES`."""
    padding = -vectors.shape[1] % LOAD_BYTES
    return upload_array(np.pad(vectors, [(0, 0), (0, padding)]) if padding else vectors)


def release_cached_memory() -> None:
    """Return the unused blocks of CuPy's memory pool to the driver."""
    import_cupy().get_default_memory_pool().free_all_blocks()


def compute_l1(queries: Any, vectors: Any) -> Any:
    """Return a device array of the L1 distance from each of `queries` to each of `vectors`.

    Both arguments are results of `upload_vectors`, and neither may be empty.
    """
    distances = import_cupy().empty((len(queries), len(vectors)), np.int32)
    sizes = (np.int64(len(vectors)), np.int32(vectors.shape[1] // LOAD_BYTES))
    block_count = -(-len(vectors) * THREADS_PER_PAIR // THREADS_PER_BLOCK)
    kernel = _compile_kernel()
    for start in range(0, len(queries), MAX_QUERIES_PER_LAUNCH):
        output = distances[start : start + MAX_QUERIES_PER_LAUNCH]
        grid = (block_count, len(output))
        kernel(grid, (THREADS_PER_BLOCK,), (queries[start:], vectors, output, *sizes))
    return distances


@cache
def _compile_kernel() -> Any:
    options = (f"-DTHREADS_PER_PAIR={THREADS_PER_PAIR}",)
    return import_cupy().RawKernel(KERNEL_SOURCE, "compute_l1", options)


@cache
def find_gpu_problem() -> str | None:
    """Return the reason that no GPU is usable, or None if one is.

    The probe runs in a subprocess, because a CUDA context does not survive a fork.
    """
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed: run {format_install_command('gpu')}"
    command = [sys.executable, "-c", "import cupy; int(cupy.arange(2).sum())"]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=PROBE_TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return f"CUDA did not start in {PROBE_TIMEOUT_SECONDS} seconds"
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2]
        return f"CuPy finds no usable GPU: {last_line}"
    return None
