"""The flags that describe a model, and the setup that every command starts with."""

import dataclasses
import os
from typing import TYPE_CHECKING, Annotated, Literal

import platformdirs
from cyclopts import Parameter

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

    def build(self) -> "Model":
        start_jax()
        import rnn_dmft as rd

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


def start_jax() -> None:
    """Turn on float64 and a compilation cache, unless JAX's own variables say otherwise."""
    import jax

    defaults = {
        "jax_enable_x64": True,
        "jax_compilation_cache_dir": str(platformdirs.user_cache_path("rnn-dmft")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in defaults.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
