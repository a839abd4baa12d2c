"""The flags that describe a model."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import rnn_dmft as rd

if TYPE_CHECKING:
    from ..model.model import Model

Numbers = Annotated[tuple[float, ...], Parameter(consume_multiple=True, negative=())]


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
    """

    gain: float = 1.3
    learning_rate: float = 0.01
    target: Numbers = (1.0,)
    period: float | None = None
    feedback_scale: float = 1.0
    time_constant: float = 1.0
    initial_variance: float | None = None
    activation: Literal["tanh", "erf"] = "tanh"
    rule: Literal["delta", "least-squares"] = "delta"
    weight_decay: float = 0.0
    learning_stop: float | None = None

    def parameter(self, name: str) -> str:
        """The name in the built model of the parameter that a flag of this name sets."""
        sinusoid = {"target": "target.amplitude", "period": "target.period"}
        if name == "period" and self.period is None:
            raise ValueError("the target is constant; give --period a value to start from")
        return name if self.period is None else sinusoid.get(name, name)

    def build(self) -> "Model":
        """The model, in the precision that every command uses."""
        rd.setup()
        fields = dataclasses.asdict(self)
        period, target = (
            fields.pop("period"),
            self.target[0] if len(self.target) == 1 else self.target,
        )
        fields["target"] = target if period is None else rd.Sinusoid(target, period)
        fields["activation"] = {"tanh": rd.Tanh, "erf": rd.Erf}[self.activation]()
        fields["rule"] = {"delta": rd.DeltaRule, "least-squares": rd.LeastSquares}[self.rule]()
        return rd.Model(**fields)


PAPER = ModelOptions()
