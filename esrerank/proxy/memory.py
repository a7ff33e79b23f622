"""Bound the memory that a worker spends on request and response bodies."""

import threading

from ..errors import RequestRejectedError

FREE_BYTES = 128 * 2**10  # what each request may use without drawing on the budget
BUDGET_BYTES = 128 * 2**20  # shared by a worker's larger requests


class MemoryBudget:
    """The bytes that a worker's large requests use together, however slow their clients are."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used_bytes = 0

    def acquire_bytes(self, size: int) -> None:
        """Take `size` bytes from the budget, or raise a 429 error if fewer are left."""
        with self._lock:
            if self._used_bytes + size > BUDGET_BYTES:
                limit = f"{BUDGET_BYTES // 2**20} MiB"
                reason = f"large requests and responses already use {limit}: try again"
                raise RequestRejectedError(429, "circuit_breaking_exception", reason)
            self._used_bytes += size

    def release_bytes(self, size: int) -> None:
        """Return `size` bytes to the budget."""
        with self._lock:
            self._used_bytes -= size


class MemoryReservation:
    """One request's share of a MemoryBudget."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._free_bytes = FREE_BYTES
        self.acquired_bytes = 0

    def reserve_bytes(self, size: int) -> None:
        """Account for `size` more bytes, or raise a 429 error if the budget is exhausted."""
        excess = size - self._free_bytes
        if excess > 0:
            self._budget.acquire_bytes(excess)
            self.acquired_bytes += excess
        self._free_bytes = max(0, -excess)

    def release_all(self) -> None:
        """Return everything that this request took from the budget."""
        size, self.acquired_bytes = self.acquired_bytes, 0
        self._budget.release_bytes(size)
