"""A stream's items, each on a core of its own. Results come in order, beside their items, with few held at once."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], cores: int
) -> Iterator[tuple[Item, Result]]:
    """For torch's work on tensors too small for its own threads to share."""
    return _map(work, items, cores, ThreadPoolExecutor, torch_threads=1)


def map_in_processes[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], cores: int
) -> Iterator[tuple[Item, Result]]:
    """For work that holds the GIL. Torch keeps half the cores, as its threads spin for one that has been displaced."""
    spawning = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))
    return _map(work, items, cores, spawning, torch_threads=max(1, cores // 2))


def _map[Item, Result](
    work: Callable[[Item], Result],
    items: Iterable[Item],
    cores: int,
    new_pool: Callable[[int], Executor],
    torch_threads: int,
) -> Iterator[tuple[Item, Result]]:
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if cores == 1 or len(first) < 2:
        yield from ((item, work(item)) for item in chain(first, remaining))
        return
    pending: deque[tuple[Item, Future[Result]]] = deque()
    with _torch_threads(torch_threads), new_pool(cores) as pool:
        for item in chain(first, remaining):
            pending.append((item, pool.submit(work, item)))
            if len(pending) > 2 * cores:  # Executor.map would read all the input first
                item, future = pending.popleft()
                yield item, future.result()
        yield from ((item, future.result()) for item, future in pending)


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, count))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
