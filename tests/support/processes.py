"""Python processes that start at once, because they are forked from a server that has already imported torch.

The package itself is imported anew in each. Use `subprocess` where a test is about how the interpreter starts or exits,
or about a variable that torch or Numba reads on import.
"""

import atexit
import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["torch", "torch._dynamo", "torchvision", "numba", "cv2", "typer", __name__])


class Python:
    """`python ARGUMENTS` with text pipes and the members of `subprocess.Popen`. `env` is added to this process's.

    The arguments are `-m MODULE ...`, `-c CODE ...` or `SCRIPT ...`. Leaving a `with` block kills the process.
    """

    def __init__(self, *arguments, env=None, cwd=None, merge_streams=False):
        self.args = [str(argument) for argument in arguments]
        pipes = [_SERVER.Pipe(duplex=False) for _ in range(1 if merge_streams else 2)]
        settings = os.environ | (env or {}), str(cwd or os.getcwd())
        self._process = _SERVER.Process(target=_run, args=(self.args, *settings, pipes[0][1], pipes[-1][1]))
        self._process.start()
        self.pid = self._process.pid
        self.stdout, self.stderr = [*(os.fdopen(os.dup(reading.fileno())) for reading, _ in pipes), None][:2]
        for reading, writing in pipes:
            reading.close()
            writing.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.wait()
        for stream in filter(None, (self.stdout, self.stderr)):
            stream.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self._process.kill()

    def communicate(self, timeout=None):
        with ThreadPoolExecutor() as readers:
            texts = [stream and readers.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                self.wait(timeout)
            finally:
                self.kill()
            return tuple(text and text.result() for text in texts)


def run_python(*arguments, timeout=None, **options):
    """As `subprocess.run` with captured text."""
    with Python(*arguments, **options) as process:
        stdout, stderr = process.communicate(timeout)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def _run(arguments, environment, folder, stdout, stderr):
    gc.freeze()  # A collection would copy every page of the server's objects.
    for descriptor, pipe in enumerate((stdout, stderr), 1):
        os.dup2(pipe.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    multiprocessing.set_start_method(None, force=True)  # As in a new interpreter.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].seed()
    sys.path[:0] = [folder, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    first, *rest = arguments
    try:
        if first == "-m":
            sys.argv = rest
            runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
        elif first == "-c":
            sys.argv = [first, *rest[1:]]
            exec(rest[0], {"__name__": "__main__"})
        else:
            sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(first))
            runpy.run_path(first, run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing would leave without them.
