"""Telling users' functions apart by what they compute, since names and identities do not."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core


def fingerprint(traced: core.ClosedJaxpr, *more: Any) -> str:
    """A digest of a traced function, with the arrays that it closes over."""
    digest = hashlib.sha256(re.sub(r" at 0x\w+", "", f"{traced}{more}").encode())
    constants = list(traced.consts)
    for equation in equations(traced.jaxpr):
        constants += [value.val for value in equation.invars if isinstance(value, core.Literal)]
        constants += [c for inner in equation.params.values() for c in getattr(inner, "consts", ())]
    for constant in constants:
        digest.update(
            np.asarray(jax.random.key_data(constant) if is_key(constant) else constant).tobytes()
        )
    return digest.hexdigest()


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every operation, those of inner functions too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
