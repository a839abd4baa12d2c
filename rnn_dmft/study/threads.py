"""Work in other threads, while the main one shows progress and hears Ctrl-C."""

import contextlib
import ctypes
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import jax.experimental

Task = TypeVar("Task")

TICK, GRACE = 0.05, 0.5  # seconds between calls of `watch`, and for workers to stop


def in_threads(
    work: Callable[[Task], Any], tasks: Iterable[Task], count: int, watch: Callable[[], Any]
) -> None:
    """Do every task on one of `count` threads, with this thread's JAX settings.

    Meanwhile this thread calls `watch`. An error anywhere stops all of them.
    """
    settings, waiting, lock = jax.config.values, iter(tasks), threading.Lock()
    errors: list[BaseException] = []
    busy: set[int] = set()
    ended = threading.Semaphore(0)

    def take() -> Any:
        with lock:
            task = None if errors else next(waiting, None)
            (busy.discard if task is None else busy.add)(threading.get_ident())
            return task

    def serve() -> None:
        try:
            with _adopting(settings):
                while (task := take()) is not None:
                    work(task)
        except BaseException as error:
            errors.append(error)
            take()
        ended.release()

    # Daemons, so that one that is deep in compiled code does not keep the process alive.
    threads = [threading.Thread(target=serve, daemon=True) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
        while count:
            count -= ended.acquire(timeout=TICK)
            if errors:
                raise errors[0]
            watch()
    except BaseException as error:
        errors.append(error)
        with lock:
            for identifier in busy:  # Python interrupts only the main thread by itself
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(identifier), ctypes.py_object(SystemExit)
                )
        deadline = time.monotonic() + GRACE
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(max(deadline - time.monotonic(), 0))
        raise


@contextlib.contextmanager
def _adopting(settings: dict[str, Any]) -> Iterator[None]:
    """What `with jax.enable_x64(True)` and its like have set holds in one thread only."""
    own = jax.config.values
    with contextlib.ExitStack() as stack:
        for name, value in settings.items():
            if value is not own.get(name) and value != own.get(name):
                for module in jax, jax.experimental:  # jax 0.7 has some only in the second
                    if (manager := getattr(module, name.removeprefix("jax_"), None)) is not None:
                        stack.enter_context(manager(value))
                        break
        yield
