"""The flags that describe a model."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import rnn_dmft as rd

if TYPE_CHECKING:
    from ..model.model import Model

Numbers = Annotated[tuple[float, ...], Parameter(consume_multiple=True, negative=())]
# The flags that make each signal a sinusoid.
PERIODS = {"target": "period", "input": "input_period", "bias": "bias_period"}


@Parameter(name="*", group="Model")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """A model.

    Args:
        gain: g. The untrained network is chaotic above 1.
        learning_rate: α.
        target: ŷ*, one number for each output.
        period: Makes the target a sinusoid of this period, with --target as its amplitude.
        feedback_scale: σ.
        time_constant: τ.
        initial_variance: Start from a Gaussian x(0) of this variance, not from the steady state.
        activation: φ.
        rule: The delta rule, or recursive least squares (FORCE).
        weight_decay: γ.
        learning_stop: Freeze the readout from this time on.
        input: I, one number for each channel.
        input_period: Makes the input a sinusoid of this period, with --input as its amplitude.
        noise_variance: D, the variance that white noise alone would give x.
        teacher_forcing: β, from 0 to 1. At 1 the target is fed back until the learning stop.
        schedule: The pace of learning: one number, or one more than --schedule-times has.
        schedule_times: The times at which the schedule takes its next value.
        bias: b, the same for every unit.
        bias_period: Makes the bias a sinusoid of this period, with --bias as its amplitude.
        mean_coupling: J₀, which gives the couplings the mean J₀ / N. Below 0 it is inhibition.
    """

    gain: float = 1.3
    learning_rate: float = 0.01
    target: Numbers = (1.0,)
    period: float | None = None
    feedback_scale: float = 1.0
    time_constant: float = 1.0
    initial_variance: float | None = None
    activation: Literal["tanh", "erf", "relu", "softplus", "sigmoid"] = "tanh"
    rule: Literal["delta", "least-squares"] = "delta"
    weight_decay: float = 0.0
    learning_stop: float | None = None
    input: Numbers = ()
    input_period: float | None = None
    noise_variance: float | None = None
    teacher_forcing: float | None = None
    schedule: Numbers = ()
    schedule_times: Numbers = ()
    bias: float | None = None
    bias_period: float | None = None
    mean_coupling: float | None = None

    def parameter(self, name: str) -> str:
        """The name in the built model of the parameter that a flag of this name sets."""
        for signal, period in PERIODS.items():
            if getattr(self, period) is None and name == period:
                flag = period.replace("_", "-")
                raise ValueError(f"the {signal} is constant; give --{flag} a value to start from")
            if getattr(self, period) is not None and name in (signal, period):
                return f"{signal}.amplitude" if name == signal else f"{signal}.period"
        return name

    def for_sweep(self, names: Collection[str]) -> "ModelOptions":
        """With a stand-in for each number that a sinusoid lacks and that every point sets."""
        stand_ins = {
            "period": 1.0,
            "input_period": 1.0,
            "input": (1.0,),
            "bias_period": 1.0,
            "bias": 1.0,
        }
        lacking = [key for key in stand_ins if key in names and getattr(self, key) in (None, ())]
        return dataclasses.replace(self, **{key: stand_ins[key] for key in lacking})

    def build(self) -> "Model":
        """The model, in the precision that every command uses."""
        import jax

        rd.setup()
        fields = dataclasses.asdict(self)
        for signal, flag in PERIODS.items():
            values, period = fields[signal], fields.pop(flag)
            if isinstance(values, tuple):
                values = values[0] if len(values) == 1 else values or None
            if period is not None and values is None:
                flag = flag.replace("_", "-")
                raise ValueError(f"--{flag} needs --{signal}, the amplitude of the sinusoid")
            fields[signal] = values if period is None else rd.Sinusoid(values, period)
        fields["schedule"] = _schedule(self.schedule, fields.pop("schedule_times"))
        own = {"tanh": rd.Tanh(), "erf": rd.Erf()}
        fields["activation"] = own.get(self.activation) or getattr(jax.nn, self.activation)
        fields["rule"] = {"delta": rd.DeltaRule, "least-squares": rd.LeastSquares}[self.rule]()
        return rd.Model(**fields)


def _schedule(paces: tuple[float, ...], times: tuple[float, ...]) -> Any:
    if not paces and not times:
        return None
    if len(paces) != len(times) + 1:
        raise ValueError(
            f"--schedule needs one more number than --schedule-times, got {len(paces)} and "
            f"{len(times)}; write --schedule 1 0 0.5 --schedule-times 12 24"
        )
    return rd.Steps(times, paces) if times else paces[0]


PAPER = ModelOptions()
