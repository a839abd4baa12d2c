"""The model that both the theory and the finite networks solve."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..checks import FINITE, FRACTION, MOMENT, NON_NEGATIVE, POSITIVE
from ..numerics.arrays import describe, epsilon, working_dtype
from .activations.base import Activation
from .activations.relu import ReLU
from .activations.smooth import Smooth
from .activations.tanh import Tanh
from .parameters import Parameterised, parameter
from .rules.base import Rule
from .rules.delta import DeltaRule
from .targets.base import Constant, Target, earliest
from .targets.composite import Bundle
from .targets.piecewise import Sampled
from .targets.signal import as_signal
from .terms.base import Moment, Term
from .terms.drive import Input, Noise
from .terms.feedback import Feedback, ForcedFeedback
from .terms.pace import LearningStop, Schedule, as_schedule
from .terms.uniform import Bias, MeanCoupling

RUNAWAY = 1e8  # activity has diverged once its mean square is this many times its causes


class Model(Parameterised):
    """A random recurrent network whose readout learns a target and is fed back.

        τ x' = -x + g J φ(x) + J₀ ⟨φ⟩ + b(t) + σ u · f + w · I(t) + √(2 D τ) ξ(t)
          ŷ = v · φ(x) / N,     f = ŷ + β (ŷ* - ŷ),     v' = k(t) [α (ŷ* - ŷ) φ(x) - γ v]

    with J_ij ~ N(0, 1/N), u_i and w_i ~ N(0, 1), and v(0) = 0. Without J₀, b, I, D, β and k it
    is the model of Vaidya, arXiv:2609.19288, whose case is gain 1.3 and target 1. A term that is
    None costs nothing.

    Args:
        gain: g. With tanh the untrained network is chaotic above 1.
        learning_rate: α, in inverse time.
        target: ŷ*: a number, a vector, `Sinusoid`, `Sampled`, `Steps` or a function of time.
        feedback_scale: σ.
        time_constant: τ.
        initial_variance: None starts from the untrained network's steady state. A number starts
            from a Gaussian x(0) of that variance, independent of J.
        activation: φ: `Tanh()`, `Erf()`, `ReLU()` or a smooth JAX function.
        rule: `DeltaRule()`, as written above, or `LeastSquares()`.
        weight_decay: γ, in inverse time.
        learning_stop: the time from which v is frozen, while the loop stays closed.
        input: I(t), which takes whatever `target` does. Each channel has weights of its own.
        noise_variance: D, the variance that independent white noise alone would give x.
        teacher_forcing: β, from 0 to 1, until the learning stop. At 1 the target is fed back.
        schedule: k(t) ≥ 0, the pace of learning: a number or a signal of one channel.
        bias: b(t), the same for every unit: a number or a signal of one channel.
        mean_coupling: J₀, which gives the couplings the mean J₀ / N. Below 0 it is inhibition.
        terms: your own `Term` objects, which are added to the equation.
    """

    gain: Array = parameter(NON_NEGATIVE)
    learning_rate: Array = parameter(NON_NEGATIVE)
    target: Array | Target = parameter(FINITE, (0, 1))
    feedback_scale: Array = parameter(FINITE)
    time_constant: Array = parameter(POSITIVE)
    initial_variance: Array | None = parameter(NON_NEGATIVE)
    activation: Activation = eqx.field(default=Tanh())
    rule: Rule = eqx.field(default=DeltaRule())
    weight_decay: Array = parameter(NON_NEGATIVE)
    learning_stop: Array | None = parameter(MOMENT)
    input: Array | Target | None = parameter(FINITE, (0, 1))
    noise_variance: Array | None = parameter(NON_NEGATIVE)
    teacher_forcing: Array | None = parameter(FRACTION)
    schedule: Array | Target | None = parameter(NON_NEGATIVE)
    bias: Array | Target | None = parameter(FINITE)
    mean_coupling: Array | None = parameter(FINITE)
    terms: tuple[Term, ...] | None = eqx.field(default=None)

    def __init__(
        self,
        gain: ArrayLike,
        learning_rate: ArrayLike = 0.01,
        target: Any = 1.0,
        *,
        feedback_scale: ArrayLike = 1.0,
        time_constant: ArrayLike = 1.0,
        initial_variance: ArrayLike | None = None,
        activation: Any = Tanh(),  # noqa: B008
        rule: Rule = DeltaRule(),  # noqa: B008
        weight_decay: ArrayLike = 0.0,
        learning_stop: ArrayLike | None = None,
        input: Any = None,
        noise_variance: ArrayLike | None = None,
        teacher_forcing: ArrayLike | None = None,
        schedule: Any = None,
        bias: Any = None,
        mean_coupling: ArrayLike | None = None,
        terms: Sequence[Term] | None = None,
    ) -> None:
        self._convert(
            gain=gain,
            learning_rate=learning_rate,
            feedback_scale=feedback_scale,
            time_constant=time_constant,
            weight_decay=weight_decay,
        )
        self.initial_variance = self.learning_stop = None
        self.noise_variance = self.teacher_forcing = self.mean_coupling = None
        optional = {
            "initial_variance": initial_variance,
            "learning_stop": learning_stop,
            "noise_variance": noise_variance,
            "teacher_forcing": teacher_forcing,
            "mean_coupling": mean_coupling,
        }
        self._convert(**{name: value for name, value in optional.items() if value is not None})

        for name, value in {"activation": activation, "rule": rule}.items():
            if isinstance(value, type):
                raise TypeError(f"{name} is the class {value.__name__}; call it to get an instance")
        self.target = as_signal("target", target)
        self.input = None if input is None else as_signal("input", input)
        self.schedule = None if schedule is None else as_schedule(schedule)
        self.bias = None if bias is None else as_signal("bias", bias)
        if self.bias is not None and self.bias.shape != ():
            raise ValueError(
                f"bias must be one number at each time, got shape {self.bias.shape}; values over "
                "time are rd.Sampled(ts, values), and random biases are a constant input="
            )
        if terms is not None and not (
            isinstance(terms, Sequence) and all(isinstance(term, Term) for term in terms)
        ):
            raise TypeError(f"terms must be a list of rd.Term objects, got {terms!r}")
        self.terms = tuple(terms) if terms else None
        if not callable(activation):
            raise TypeError(
                f"activation must be rd.Tanh(), rd.ReLU() or a function, got {activation!r}"
            )
        activation = ReLU() if activation is jax.nn.relu else activation
        self.activation = activation if isinstance(activation, Activation) else Smooth(activation)
        if not isinstance(rule, Rule):
            raise TypeError(f"rule must be rd.DeltaRule() or rd.LeastSquares(), got {rule!r}")
        self.rule = rule

    @property
    def signal(self) -> Target:
        """The target as a function of time, even if it is constant."""
        return self.target if isinstance(self.target, Target) else Constant(self.target)

    @property
    def signals(self) -> Target:
        """The target's channels, then those of every term that moves in time."""
        own = [signal for term in self.terms or () for signal in term.signals]
        parts = self.input, self.schedule, self.bias, *own
        others = [part for part in parts if isinstance(part, Target)]
        return Bundle((self.signal, *others)) if others else self.signal

    @property
    def is_moving(self) -> bool:
        """Whether any signal changes in time."""
        return not isinstance(self.signals, Constant)

    @property
    def noise(self) -> Array | None:
        """The variance that all white noise alone would give x, or None if there is none."""
        return _total(term.noise() for term in self.all_terms)

    @property
    def has_mean(self) -> bool:
        """Whether any term gives x a mean."""
        kinds = map(type, self.all_terms)
        return any(
            kind.bias is not Term.bias or kind.coupling is not Term.coupling for kind in kinds
        )

    @property
    def coupling(self) -> Array:
        """The whole factor on the mean rate."""
        return _total((term.coupling() for term in self.all_terms), jnp.zeros(()))

    def bias_at(self, time: ArrayLike) -> Array:
        """The whole current that all units share, apart from that."""
        time = jnp.asarray(time, working_dtype())
        return _total((term.bias(time) for term in self.all_terms), jnp.zeros(()))

    @property
    def phi(self) -> Activation:
        """The activation, with a kernel that takes a mean if x has one."""
        return self.activation.with_mean() if self.has_mean else self.activation

    @property
    def start(self) -> str:
        """The initial condition, in words."""
        if self.initial_variance is None:
            return "steady start"
        return f"Gaussian start, variance {describe(self.initial_variance)}"

    def valid(self) -> Array:
        return super().valid() & self.signals.valid()

    @property
    def all_terms(self) -> tuple[Term, ...]:
        """The terms of the equation that this model has."""
        scale, forcing, stop = self.feedback_scale, self.teacher_forcing, self.learning_stop
        if stop is not None and self.is_moving:
            # A stop that falls on a jump goes just before it, so that each has its own derivative.
            stop = stop * (1 - 10 * epsilon() * jnp.any(self.signals.breaks() == stop))
        feedback = Feedback(scale) if forcing is None else ForcedFeedback(scale, forcing, stop)
        optional = {
            LearningStop: stop,
            Input: self.input,
            Noise: self.noise_variance,
            Schedule: self.schedule,
            Bias: self.bias,
            MeanCoupling: self.mean_coupling,
        }
        present = (kind(value) for kind, value in optional.items() if value is not None)
        return feedback, *present, *(self.terms or ())

    @property
    def amplification(self) -> Array | float:
        return self.rule.amplification(self.learning_rate * self.time_constant)

    def field(self, now: Moment) -> Array:
        """The amplitudes of all the terms' random fields, in one vector."""
        parts = (term.field(now) for term in self.all_terms)
        return jnp.concatenate([jnp.ravel(part) for part in parts if part is not None])

    def field_at_rest(self) -> Array:
        """The amplitudes that are held before a steady start."""
        silence = jnp.zeros(math.prod(self.signal.shape))
        return self.field(Moment(jnp.zeros(()), silence, silence))

    def pace(self, time: Array) -> Array:
        """The factor on all learning at one time."""
        parts = (term.pace(time) for term in self.all_terms)
        return math.prod((part for part in parts if part is not None), start=jnp.ones(()))

    def next_break(self, time: Array, horizon: Array) -> Array:
        """The first kink or jump in (time, horizon], or inf. NaN if that cannot be decided."""
        # Where a jump falls on a sample, the derivative that matters is that of the jump's time.
        parts = sorted((*self.all_terms, self.signal), key=_only_bends)
        return earliest(jnp.stack([part.next_break(time, horizon) for part in parts]))

    def constant_target(self, purpose: str) -> Array:
        """The target as a vector. Refuses a moving one, for which `purpose` has no meaning."""
        if isinstance(self.target, Target):
            raise ValueError(
                f"{purpose} needs a constant target, got {self.target!r}; "
                "rd.solve and rd.crossing_time take moving ones"
            )
        return jnp.atleast_1d(self.target)


def _total(parts: Iterable[Array | None], default: Any = None) -> Any:
    present = [part for part in parts if part is not None]
    return sum(present[1:], present[0]) if present else default


def _only_bends(part: Term | Target) -> bool:
    signals = part.signals if isinstance(part, Term) else (part,)
    return bool(signals) and all(isinstance(signal, Sampled) for signal in signals)


def as_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"model must be an rd.Model, got {model!r}")
    if shape := getattr(model.gain, "shape", ()):
        raise ValueError(f"model is a batch of shape {shape}; map over it with jax.vmap")
    return model


def in_working_precision(model: Model) -> Model:
    """For a model that was built before the user turned float64 on."""
    if getattr(model.gain, "dtype", None) == working_dtype():
        return model
    return jax.tree.map(
        lambda leaf: leaf.astype(working_dtype()) if eqx.is_inexact_array(leaf) else leaf, model
    )
