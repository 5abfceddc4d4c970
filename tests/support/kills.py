"""Stopping a piece of code just before each change that it makes to the file system."""

from support.toy_data import python

_STOPPED_AT_EACH_CHANGE = """
import itertools, os, shutil, signal, sys, warnings, rlds_bridge as rb
from rlds_bridge.storage import stand_in
code, old, folder, number, can_swap, stride = sys.argv[1:]
warnings.simplefilter("ignore")
rb.convert, rb.edit, rb.merge
CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "ctypes.dlopen")


def refuse(*paths):
    raise OSError("as on NFS")


if can_swap == "False":
    stand_in._exchange = refuse
for moment in itertools.count(0, int(stride)):
    out = f"{folder}/{moment}/out"
    shutil.copytree(old, out)
    if not os.fork():
        changes = itertools.count()

        def stop(event, arguments):
            if event == "os.mkdir" and os.path.isdir(arguments[0]):
                return
            if event in CHANGES and next(changes) == moment:
                signal.raise_signal(int(number))

        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.fsync = lambda descriptor: None  # a kill loses nothing that was written
        sys.addaudithook(stop)
        try:
            exec(code)
        except KeyboardInterrupt:
            os._exit(1)
        os._exit(0)
    status = os.wait()[1]
    if not status:
        break
"""


def stopped_at_each_change(code, old, folder, number, can_swap=True, stride=1):
    """Run `code` on copies of `old`, which it knows as `out`, and stop it at every `stride`th change.

    Gives the copies in which it was stopped, and one in which it was not.
    """
    python(_STOPPED_AT_EACH_CHANGE, code, old, folder, number.value, can_swap, stride)
    *stopped, whole = sorted(folder.iterdir(), key=lambda run: int(run.name))
    return [run / "out" for run in stopped], whole / "out"
