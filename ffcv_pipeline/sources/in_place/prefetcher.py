"""Reading the image files of coming batches, many at a time."""

import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from ..._utils.machine import translate_resource_errors
from ...errors import Error
from ...kernels import runner
from ...kernels.image_files import BLOCK, FILE, read_image_file
from ...pipeline.program import Call, Instruction, Pipe, Place, Program, Worker
from ...storage.buffers import Buffers
from ...storage.region import Block, EncodedBatch, Region
from ...storage.remote.store import open_store
from ..dataset import ReadOptions
from .batches import BatchBuilder, Images

# Opening a file on a network takes milliseconds, and only more threads put more opens in flight. Each worker gets
# enough of them to be fed about twice as fast as it decodes, within these bounds.
_NANOSECONDS_A_FILE, _NANOSECONDS_A_BYTE = 30_000, 1.25
_FEWEST_THREADS, _FIRST_THREADS, _THREADS_A_WORKER, _MOST_THREADS = 4, 32, 64, 256
_MOST_BATCHES = 32
_MOST_BYTES_AN_IMAGE = 32 << 20  # On average. It keeps a large cache_bytes from taking addresses for nothing.
_SECONDS_TO_STOP = 1


class _RemoteBatch(NamedTuple):
    """`ids` are the places of the batch's images among the members of the archives."""

    batch: Any
    ids: np.ndarray


class ImagePrefetcher:
    """Each batch in flight has an equal share of `cache_bytes`. A file that does not fit is read by its worker.

    With `headers_only`, no local file is kept or read to its end.
    """

    def __init__(self, builder: BatchBuilder, options: ReadOptions, *, headers_only: bool = False) -> None:
        self._builder, self._workers, self._headers_only = builder, options.num_workers, headers_only
        self._store = builder.archives and open_store(builder.archives, *options[:5])
        self._most_threads = min(_THREADS_A_WORKER * options.num_workers, _MOST_THREADS)
        self._threads = _FIRST_THREADS
        self._depth = 1 if self._store else int(np.clip(2 * self._most_threads // options.batch_size, 1, _MOST_BATCHES))
        blocks = self._depth + options.batches_ahead + 3
        self._capacity = min(options.cache_bytes // blocks, _MOST_BYTES_AN_IMAGE * options.batch_size)
        self._buffers = Buffers(blocks)
        read_image_file.address, runner.serve.address  # noqa: B018  Compiled here, where Ctrl-C reaches the caller.

    def check(self, ids: np.ndarray) -> None:
        """All that was given is a copy, so nothing can happen to it later."""

    def stream(
        self, batches: Iterable[Any], fields: Collection[str]
    ) -> Generator[tuple[Any, EncodedBatch], None, None]:
        pending: deque[tuple[Any, Future[EncodedBatch]]] = deque()
        failure = None
        self._threads = max(self._threads, _FIRST_THREADS)  # Files that came from a cache last time may not now.
        with closing(_Readers()) as readers, closing(self._windows(batches)) as windows:
            while True:
                try:
                    while len(pending) <= self._depth and (upcoming := next(windows, None)):
                        pending.append((upcoming[0], self._submit(readers, upcoming[0].ids, upcoming[1], fields)))
                except Error as error:  # The batches before it come first.
                    failure = error
                if not pending:
                    break
                yield pending[0][0], pending.popleft()[1].result()
        if failure:
            raise failure

    def _windows(self, batches: Iterable[Any]) -> Generator[tuple[Any, Block | None], None, None]:
        """Each batch, with the window that holds it if its archives are remote."""
        if not (self._store and (archives := self._builder.archives)):
            yield from ((batch, None) for batch in batches)
            return
        with closing(self._store.stream(_RemoteBatch(one, archives.members[one.ids]) for one in batches)) as windows:
            yield from ((remote.batch, window) for remote, window in windows)

    def _submit(
        self, readers: "_Readers", ids: np.ndarray, window: Block | None, fields: Collection[str]
    ) -> Future[EncodedBatch]:
        distinct = np.unique(ids)
        files, block, paths = np.zeros(len(distinct), FILE), np.zeros(1, BLOCK), None
        if window and (archives := self._builder.archives):
            data, (starts, ends) = window.data, (side[archives.members[distinct]] for side in archives.extents)
            offsets = Region(*window, starts, ends).locate(starts, ends - starts)
            files["address"], files["size"] = data.ctypes.data + offsets, ends - starts
        else:
            data = self._buffers.take("files", 0 if self._headers_only else self._capacity)
            block[0] = 0, data.ctypes.data, len(data), self._headers_only
            names, files["offset"], sizes = zip(*map(self._builder.images.locate, distinct.tolist()), strict=True)
            files["size"] = [-1 if size is None else max(size, 0) for size in sizes]
            encoded = [os.fsencode(name) + b"\0" for name in names]
            paths = np.frombuffer(b"".join(encoded), np.uint8)
            files["path"] = paths.ctypes.data + np.cumsum([0, *map(len, encoded[:-1])])
        step = Instruction(Call(read_image_file, files, block), Place(), Place())
        program = Program([step], len(files), (data, paths), timed=True)

        def finish() -> EncodedBatch:
            allowed = len(files) * _NANOSECONDS_A_FILE + files["size"].clip(0).sum() * _NANOSECONDS_A_BYTE
            needed = int(self._workers * program.nanoseconds[0] / allowed)
            self._threads = min(max(needed, _FEWEST_THREADS), self._most_threads)
            is_held = files["address"] > 0
            offsets, sizes = (files["address"] - data.ctypes.data) * is_held, files["size"] * is_held
            used = len(data) if window else int((offsets + sizes).max())
            headers = np.column_stack([files["height"], files["width"], files["orientation"]])
            return self._builder.build(
                ids, Images(distinct, data, used, offsets, sizes, headers), fields, self._workers
            )

        return readers.submit(program, self._threads, finish)


class _Readers:
    """Threads that run programs without the GIL, and one that finishes each in Python, in order."""

    def __init__(self) -> None:
        self._to_readers, self._from_readers = Pipe(), Pipe()
        self._running: dict[int, Program] = {}  # This keeps a program's memory alive while readers may touch it.
        self._unfinished: SimpleQueue[tuple[int, Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._process = os.getpid()
        self._start(self._finish_all)

    def submit(self, program: Program, threads: int, finish: Callable[[], Any]) -> Future[Any]:
        self._running[program.address] = program
        future: Future[Any] = Future()
        self._unfinished.put((program.address, finish, future))
        program.share_among(min(threads, program.count))
        self._to_readers.send(program.address, min(threads, program.count))
        with translate_resource_errors("starting threads to read images", "A lower num_workers needs less."):
            while len(self._threads) <= min(threads, program.count * len(self._running)):
                self._start(partial(self._read, Worker(self._running)))
        return future

    def close(self) -> None:
        if self._process != os.getpid():  # A forked child shares the pipes, but not the threads.
            return
        for program in list(self._running.values()):
            program.cancel()
        self._unfinished.put(None)
        self._from_readers.send(runner.STOP)
        self._to_readers.send(runner.STOP, len(self._threads))
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(_SECONDS_TO_STOP)
            if thread.is_alive():  # It waits for storage. The garbage collector closes the pipes after it.
                return
        self._to_readers.close()
        self._from_readers.close()

    def _start(self, work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work, name="ffcv-read", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _read(self, worker: Worker) -> None:
        worker.serve(self._to_readers.read_end, self._from_readers.write_end)

    def _finish_all(self) -> None:
        done: set[int] = set()
        while task := self._unfinished.get():
            address, finish, future = task
            while not done & {address, runner.STOP}:
                done.update(self._from_readers.receive())
            if runner.STOP in done:
                return
            done.remove(address)
            del self._running[address]
            try:
                future.set_result(finish())
            except BaseException as error:
                future.set_exception(error)
            del task, finish, future  # Else they hold a block until the next batch comes.
