"""`python -m tests.training.forking MODULE ...` runs a module in which torch's launcher forks its ranks.

A new interpreter would spend seconds importing torch in each. The ranks are still processes with their own sessions,
environments, signals and exit statuses. test_api.py starts them as the product does.
"""

import atexit
import logging
import os
import runpy
import signal
import subprocess
import sys
import traceback

from torch.distributed.elastic.multiprocessing.subprocess_handler import SubprocessHandler


def run_module(name, *arguments):
    sys.argv = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)


class Forked(subprocess.Popen):
    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        self.pid, self._child_created = os.fork(), True
        if self.pid:
            return
        status = 0
        try:
            os.setsid()
            os.environ.update(env)
            atexit._clear()
            logging.disable(logging.NOTSET)
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            run_module(*args[args.index("-m") + 1 :])
        except SystemExit as exit:
            status = exit.code or 0
        except BaseException:
            status = 1
            traceback.print_exc()
        finally:
            atexit._run_exitfuncs()
            os._exit(status)


def main():
    sys.modules.update(matplotlib=None, tensorboard=None)  # They take longer to import than these runs take.
    SubprocessHandler._popen = lambda self, args, env: Forked(args, env=env)
    run_module(*sys.argv[1:])


if __name__ == "__main__":
    main()
