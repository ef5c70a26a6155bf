"""A compiled step, run on arrays that speak DLPack: NumPy's, PyTorch's, JAX's, CuPy's."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Unpack

from cutline import _core
from cutline.errors import UserError
from cutline.graph import Graph, StrPath
from cutline.plan import CutOptions, Plan, partition

Tape = _core.Tape


class TensorSpec(NamedTuple):
    """An array with these strides, in elements, and 16-byte alignment is used without a copy."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _specs(items: Iterable[_core.Input | _core.Output]) -> dict[str, TensorSpec]:
    return {x.name: TensorSpec(x.tensor.dtype, tuple(x.tensor.shape), tuple(x.tensor.strides)) for x in items}


def _after_its_writer(name: str, array: Any) -> object:
    """Asks the owner of a GPU array to make the default stream, which we use, wait for its own."""
    cuda, default_stream = 2, 1
    # PyTorch does not export a tensor that autograd tracks, such as a Parameter.
    if getattr(array, "requires_grad", False):
        array = array.detach()
    if not hasattr(array, "__dlpack_device__") or array.__dlpack_device__()[0] != cuda:
        return array
    try:
        return array.__dlpack__(stream=default_stream)
    except BufferError as error:
        raise UserError(f"input '{name}' does not give its memory through DLPack: {error}") from error


def _after_their_writers(arrays: Mapping[str, Any]) -> dict[str, object]:
    return {name: _after_its_writer(name, array) for name, array in arrays.items()}


def _checked_seed(seed: int) -> int:
    if not 0 <= seed < 2**64:
        raise UserError(f"the seed must be from 0 to 2^64 - 1, not {seed}")
    return seed


class Recording:
    """A step as two CUDA graphs, for one thread at a time. A pass is one launch on the default stream.

    Every pass uses the same arrays on the GPU: write each batch into `inputs`, which has the tangents too.
    """

    def __init__(self, native: _core.Recording) -> None:
        self._native = native
        self.inputs = native.inputs()
        self.outputs = native.outputs()
        self.gradients = native.gradients()

    def forward(self, *, seed: int = 0) -> None:
        """Queues the pass, which overwrites `outputs` and `gradients`."""
        self._native.forward(_checked_seed(seed))

    def backward(self) -> None:
        """Queues the pass. Each forward allows one."""
        self._native.backward()

    def wait(self) -> None:
        """Waits for the GPU, and raises for a bad index in any pass since the last wait."""
        self._native.wait()


class Step:
    """Kernels for a forward and a backward pass. Any number of threads may share one.

    Results lie where the inputs did. Take them with `numpy.from_dlpack`, `torch.from_dlpack` and the like.
    """

    def __init__(self, program: _core.Program, plan: Plan | None = None, gpu: int = 0) -> None:
        self.plan = plan
        self._program = program
        self._gpu = gpu

    @staticmethod
    def load(bundle: StrPath, *, gpu: int = 0) -> "Step":
        """A bundle holds machine code: trust one as you would a program."""
        return Step(_core.load_bundle(bundle), gpu=gpu)

    def save(self, bundle: StrPath) -> None:
        """Writes the directory that `cutline compile` would."""
        self._program.save(bundle, self.plan.graph._trace if self.plan else None)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return _specs(x for x in self._program.inputs if x.role != "tangent")

    @property
    def tangents(self) -> dict[str, TensorSpec]:
        return _specs(x for x in self._program.inputs if x.role == "tangent")

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return _specs(self._program.outputs)

    @property
    def gradients(self) -> dict[str, TensorSpec]:
        return _specs(self._program.gradients)

    @property
    def peak_bytes(self) -> int:
        return self._program.peak_bytes

    def forward(self, inputs: Mapping[str, object], *, seed: int = 0) -> tuple[dict[str, Any], Tape]:
        """The outputs, and what backward needs. Inputs that the graph updates are overwritten."""
        return self._runner.forward(_after_their_writers(inputs), _checked_seed(seed))

    def backward(self, tape: Tape, tangents: Mapping[str, object] | None = None) -> dict[str, Any]:
        """The gradients, by the names of their inputs. A tape serves once."""
        return self._runner.backward(tape, _after_their_writers(tangents or {}))

    def run(self, inputs: Mapping[str, object], *, seed: int = 0) -> dict[str, Any]:
        """Both passes, as `cutline run`: takes inputs and tangents, gives outputs and each `grad.INPUT`."""
        late = self.tangents
        outputs, tape = self.forward({name: x for name, x in inputs.items() if name not in late}, seed=seed)
        gradients = self.backward(tape, {name: x for name, x in inputs.items() if name in late})
        return outputs | {f"grad.{name}": gradient for name, gradient in gradients.items()}

    def record(self, inputs: Mapping[str, object]) -> Recording:
        """Records a CUDA step on these inputs and tangents. Any in host memory are copied to the GPU once."""
        return Recording(self._runner.record(_after_their_writers(inputs)))

    def release_memory(self) -> None:
        """Gives back the GPU memory that is kept for the next step. Results and tapes stay valid."""
        if "_runner" in vars(self):
            self._runner.release_memory()

    @cached_property
    def _runner(self) -> _core.StepRunner:
        # Made at first use, so that a machine with no GPU can still compile for one.
        return _core.StepRunner(self._program, self._gpu)


def compile(source: Graph | Plan, *, arch: str = "", gpu: int = 0, **options: Unpack[CutOptions]) -> Step:
    """Compiles a plan for its own target, or partitions a graph first, by default for the CPU."""
    if not isinstance(source, Plan):
        options["target"] = options.get("target") or "cpu"
        if options["target"] == "cuda" and not options.get("device") and 0 < gpu < _core.card_count():
            options["device"] = f"cuda:{gpu}"
        source = partition(source, **options)
    elif options:
        raise UserError(f"{', '.join(options)} cannot change a plan; give cut options to partition()")
    return Step(_core.compile(source._plan, arch), source, gpu)
