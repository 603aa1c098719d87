"""Run work on other threads, and stop it promptly on an error or Ctrl-C."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


@contextmanager
def thread_pool(threads: int) -> Iterator["ThreadPoolExecutor"]:
    """On an error or Ctrl-C, work that has not begun is dropped. A plain pool would run it all."""
    from concurrent.futures import ThreadPoolExecutor  # with `logging`, 4 ms that small runs save

    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def threaded_map(threads: int) -> Iterator[Callable[[Callable[[Any], T], Iterable], Iterator[T]]]:
    """A `map` that works on so many threads. For one, it is the plain `map`."""
    if threads == 1:
        yield map
    else:
        with thread_pool(threads) as pool:
            yield pool.map


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made on another thread while the one before it is in use."""
    wanted: SimpleQueue[bool] = SimpleQueue()
    made: SimpleQueue[T | BaseException] = SimpleQueue()

    def make() -> None:
        try:
            while wanted.get():
                made.put(next(items))
        except BaseException as ending:
            made.put(ending)

    maker = Thread(target=make, daemon=True)
    maker.start()
    try:
        wanted.put(True)
        while not isinstance(item := made.get(), BaseException):
            wanted.put(True)
            yield item
        if not isinstance(item, StopIteration):
            raise item
    finally:
        wanted.put(False)
        maker.join()
