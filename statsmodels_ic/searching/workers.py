"""How a search's work is done: its options, and its workers."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..errors import ICError
from ..report.options import is_whole, require_whole
from ..report.progress import with_progress

Result = TypeVar("Result")

ROUND = 16
"""The tasks for each worker between two updates of the progress bar."""
FETCH_SECONDS = 5.0
"""How long the first try to fetch a result from a Dask worker may take."""


@dataclass(frozen=True)
class SearchOptions:
    """The options of `search` that say how the work is done. Making them checks them."""

    top: int = 100
    how: str = "auto"
    draws: int | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.how not in ("auto", "enumerate", "sample"):
            raise ICError(f"how must be 'auto', 'enumerate' or 'sample', not {self.how!r}.")
        require_whole("top", self.top, 1)
        if self.draws is not None:
            if self.how == "enumerate":
                raise ICError("An enumeration would ignore draws=. Drop it, or use how='sample'.")
            require_whole("draws", self.draws, 1000)
        if self.n_jobs is not None and not (is_whole(self.n_jobs) and self.n_jobs):
            raise ICError(
                f"n_jobs must be a number of workers, or -1 for all, not {self.n_jobs!r}."
            )

    def run(self, work: Callable[[Any], Result], tasks: Sequence[Any]) -> Iterator[Result]:
        """The results in the order of the tasks, which never depend on the number of workers."""
        results: Iterator[Result] = map(work, tasks)
        if len(tasks) > 1 and self.n_jobs != 1:
            results = _on_workers(work, tasks, self.n_jobs)
        return with_progress(results, len(tasks), "search", self.progress)


def _on_workers(
    work: Callable[[Any], Result], tasks: Sequence[Any], n_jobs: int | None
) -> Iterator[Result]:
    """Run the tasks on joblib's backend. Each unpickles its own `work`, so threads share none."""
    import joblib

    backend = joblib.parallel.get_active_backend()[0]
    client = getattr(backend, "client", None)
    workers = joblib.effective_n_jobs(n_jobs)
    packed = _pickled(work) if workers > 1 or client else None
    if packed is None:
        yield from map(work, tasks)
    elif client:
        yield from _on_dask(client, packed, tasks, backend.submit_kwargs)
    else:  # in rounds, as not every backend can hand over results one by one
        with joblib.Parallel(n_jobs, batch_size=1) as parallel:
            for start in range(0, len(tasks), step := ROUND * workers):
                calls = tasks[start : start + step]
                yield from parallel(joblib.delayed(_unpickle_and_run)(packed, t) for t in calls)


def _pickled(work: Callable[[Any], Any]) -> bytes | None:
    """None if `work` holds a fit that statsmodels cannot pickle, and so must stay here."""
    from joblib import wrap_non_picklable_objects

    try:
        return pickle.dumps(wrap_non_picklable_objects(work, keep_wrapper=False))
    except (pickle.PicklingError, NotImplementedError, TypeError):
        return None


def _on_dask(client: Any, packed: bytes, tasks: Sequence[Any], options: Any) -> Iterator[Any]:
    """Wait on Dask's own futures.

    joblib's collector waits for ever if a future fails in Dask rather than in the task, or if a
    result is being fetched from a worker that is lost. It also scatters arrays, which Dask cannot
    compute again.
    """
    shared = client.submit(bytes, packed, pure=False, **options)
    futures = [client.submit(_unpickle_and_run, shared, t, pure=False, **options) for t in tasks]
    try:
        for place in range(len(futures)):
            yield _fetched(futures[place])
            futures[place] = None  # lets the cluster forget it
    finally:
        client.cancel([future for future in futures if future is not None])


def _fetched(future: Any) -> Any:
    """A future's result. A fetch that stalls is begun again, from whichever worker has it then."""
    from distributed import TimeoutError as DaskTimeoutError

    patience = FETCH_SECONDS
    while True:
        try:
            return future.result(timeout=patience)
        except DaskTimeoutError:
            if future.status == "error":
                return future.result()
            patience *= 2 if future.done() else 1


def _unpickle_and_run(packed: bytes, task: Any) -> Any:
    return pickle.loads(packed)(task)
