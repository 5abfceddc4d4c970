"""What a function's code refers to: the names it uses, the modules it imports, and its source text."""

import contextlib
import dis
import functools
import importlib
import inspect
import linecache
import sys
import sysconfig
import types
from collections.abc import Iterator

_LIBRARIES = frozenset(
    "PIL av cv2 einops h5py jax jaxlib keras numba numpy pandas pyarrow rlds_bridge scipy skimage sklearn tensorflow "  # noqa: SIM905
    "tensorflow_datasets tensorflow_graphics torch torchvision tqdm transformers".split()
)


@functools.cache
def is_library(module: str) -> bool:
    """Whether a module belongs to Python, to this package or to a large library, and so is not the user's code."""
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)  # a user's own file may have such a name
    return file is None or file.startswith(sysconfig.get_path("stdlib"))


def names_used(code: types.CodeType) -> set[str]:
    """The globals and attributes that the code, or a function defined in it, names."""
    return {name for inner in _with_nested(code) for name in inner.co_names}


def globals_used(function: types.FunctionType) -> list[object]:
    """The values of the globals that the function reads, in the order of their names."""
    steps = (step for code in _with_nested(function.__code__) for step in dis.get_instructions(code))
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return [function.__globals__[name] for name in sorted(names & function.__globals__.keys())]


def modules_imported(function: types.FunctionType) -> Iterator[types.ModuleType]:
    """The user's modules that import statements inside the function give. They are imported now."""
    for code in _with_nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (level.argval or step.argval.partition(".")[0] not in _LIBRARIES):
                with contextlib.suppress(ImportError):  # the function may well do without it
                    yield importlib.__import__(
                        step.argval, function.__globals__, None, members.argval or (), level.argval
                    )


def closure_values(function: types.FunctionType) -> Iterator[object]:
    """The values that the function captured from the functions around it."""
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def source_of(code: types.CodeType) -> tuple[str, int] | None:
    """The code's text, and which it is of the lambdas on that line. None unless the file still compiles to it."""
    try:
        text = inspect.getsource(code)
        module = compile("".join(linecache.getlines(code.co_filename)), code.co_filename, "exec", dont_inherit=True)
        place = (code.co_name, code.co_firstlineno)
        on_that_line = [other for other in _with_nested(module) if (other.co_name, other.co_firstlineno) == place]
        return text, on_that_line.index(code)
    except (OSError, SyntaxError, ValueError):
        return None


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)
