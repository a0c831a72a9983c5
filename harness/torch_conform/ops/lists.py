"""The kernels that take lists of tensors: the foreach family, the fused optimizers and AMP's."""

import math
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from torch_conform.calls import Call, call, map_tensors, values
from torch_conform.calls.tensors import FLOATS
from torch_conform.calls.values import ANY, Domain, Draw
from torch_conform.ops.direct import kernel
from torch_conform.ops.spec import NAN, Family, Recipe

Shapes = list[tuple[int, ...]]
#: Makes a call from a `Draw`, and from a function that draws one list in a domain.
ListRecipe = Callable[[Draw, Callable[..., list[Tensor]]], Call]

LISTS = Family((values.up_to_a_hundred,), specials=NAN)
_POSITIVE, _UNIT, _NONZERO = Domain(0), Domain(-1, 1), Domain(nonzero=True)
# A kernel takes only so many tensors, and so many elements of each, at a time.
_MANY, _LONG = 131, 2**16 + 5


def _recipes(first: ListRecipe, *others: ListRecipe, may_mix: bool = True) -> list[Recipe]:
    """Each on tensors of several sizes. The first also with empty ones, and on a long list."""

    def made(recipe: ListRecipe, t: Draw, shapes: Shapes) -> Call:
        return recipe(t, lambda domain=ANY: [t(*shape, domain=domain) for shape in shapes])

    def mixed(t: Draw) -> Call:
        other = Draw(torch.float32 if t.dtype is torch.float16 else torch.float16, free=t.free)
        return first(t, lambda domain=ANY: [each(9, domain=domain) for each in (t, other, t)])

    def usual(recipe: ListRecipe) -> Recipe:
        return lambda t: made(recipe, t, [(3, 5), (), (33,)])

    return [
        lambda t, rows=3, n=37: made(first, t, [(rows, n), (5,), (2, 3, 2, 4)]),
        *map(usual, others),
        *([lambda t: made(first, t, [(0,), (7,), (3, 0), (4,), (0,)])] * may_mix),
        *[mixed] * may_mix,
    ]


def _long_lists(recipe: ListRecipe) -> Callable[[torch.dtype, bool], list[Call]]:
    def samples(dtype: torch.dtype, backward: bool) -> list[Call]:
        t = Draw(dtype, backward)
        many = [(1 + index % 5,) for index in range(_MANY)]
        return [
            recipe(t, lambda domain=ANY, shapes=shapes: [t(*s, domain=domain) for s in shapes])
            for shapes in ([many, [(3,), (_LONG,), (5,)]] if dtype is torch.float32 else [many])
        ]

    return samples


def _one_by_one(
    function: Callable[..., Tensor], first: list[Tensor], *args: Any, **kwargs: Any
) -> Any:
    columns = [each if isinstance(each, list) else repeat(each) for each in args]
    return [function(*row, **kwargs) for row in zip(first, *columns, strict=False)]


def _foreach(names: str, *recipes: ListRecipe, function: Any = None, **facts: Any) -> None:
    for name in names.split():
        kernel(
            f"_foreach_{name}",
            LISTS,
            *_recipes(*recipes, may_mix=facts.get("may_mix", True)),
            needed=FLOATS,
            samples=_long_lists(recipes[0]),
            reference=partial(_one_by_one, function or getattr(torch, name)),
            **{key: fact for key, fact in facts.items() if key != "may_mix"},
        )


def _numbers(t: Draw, like: list[Tensor]) -> list[float]:
    return [t.number(0.5 + index % 7) for index in range(len(like))]


def _binary(domain: Domain = ANY) -> list[ListRecipe]:
    return [
        lambda t, some: call(some(), some(domain)),
        lambda t, some: call(some(), t.number(2.5)),
        lambda t, some: call(x := some(), _numbers(t, x)),
    ]


def _by_a_tensor(t: Draw, some: Callable[..., list[Tensor]]) -> Call:
    return call(some(), t(domain=_NONZERO))


def _scaled(t: Draw, some: Callable[..., list[Tensor]]) -> Call:
    return call(some(), some(), alpha=t.number(-1.5))


_WITH_INTEGERS = (*values.EVERY_FLOAT, torch.int64, torch.int32)
_foreach("abs neg sign", lambda t, some: call(some()), dtypes=_WITH_INTEGERS)
_foreach("atan ceil cos cosh erf erfc exp expm1 floor frac", lambda t, some: call(some()))
_foreach("reciprocal round sigmoid sin sinh tan tanh trunc", lambda t, some: call(some()))
_foreach("lgamma log log10 log1p log2 rsqrt sqrt", lambda t, some: call(some(_POSITIVE)))
_foreach("acos asin", lambda t, some: call(some(_UNIT)))
_foreach("add", *_binary(), _scaled, _by_a_tensor, dtypes=_WITH_INTEGERS)
_foreach("sub", *_binary(), _scaled, dtypes=_WITH_INTEGERS)
_foreach("mul", *_binary(), _by_a_tensor, dtypes=_WITH_INTEGERS)
_foreach("div", *_binary(_NONZERO), _by_a_tensor)
_foreach("clamp_max clamp_min", *_binary(), dtypes=_WITH_INTEGERS)
_foreach("maximum", *_binary(), function=torch.clamp_min, dtypes=_WITH_INTEGERS)
_foreach("minimum", *_binary(), function=torch.clamp_max, dtypes=_WITH_INTEGERS)
_foreach(
    "pow",
    lambda t, some: call(some(_POSITIVE), some(Domain(-3, 3))),
    lambda t, some: call(some(), 3),
    lambda t, some: call(x := some(_POSITIVE), _numbers(t, x)),
)
_foreach(
    "lerp",
    lambda t, some: call(some(), some(), 0.25),
    lambda t, some: call(some(), some(), some()),
    lambda t, some: call(some(), x := some(), _numbers(t, x)),
)
for _name in ("addcmul", "addcdiv"):
    _foreach(
        _name,
        lambda t, some: call(some(), some(), some(_NONZERO), -0.5),
        lambda t, some: call(some(), x := some(), some(_NONZERO), _numbers(t, x)),
        function=lambda x, a, b, value, name=_name: getattr(torch, name)(x, a, b, value=value),
    )
_foreach(
    "norm",
    lambda t, some: call(some(), 2),
    lambda t, some: call(some(), 1),
    lambda t, some: call(some(), math.inf),
    function=torch.linalg.vector_norm,
    fixed_arguments="dtype",
)
_foreach("max", lambda t, some: call(some()), may_mix=False)

_IN_PLACE: dict[str, Any] = {"needed": FLOATS, "in_own_dtype": True}
for _name, _recipe in {
    "_foreach_zero_": lambda t, some: call(some()),
    "_foreach_copy_": lambda t, some: call(some(), some()),
}.items():
    kernel(_name, LISTS, *_recipes(_recipe), samples=_long_lists(_recipe), **_IN_PLACE)

# AMP's


def _unscale(t: Draw, some: Callable[..., list[Tensor]]) -> Call:
    return call(some(), torch.zeros(1), torch.tensor([2.0**-7]))


def _update_scale(scale: float, good_steps: int, found_inf: float) -> Recipe:
    def recipe(t: Draw) -> Call:
        state = torch.tensor([scale]), torch.tensor([good_steps], dtype=torch.int32)
        return call(*state, torch.tensor([found_inf]), 2.0, 0.25, 3)

    return recipe


kernel(
    "_amp_foreach_non_finite_check_and_unscale_",
    Family((values.up_to_a_hundred,)),
    *_recipes(_unscale, may_mix=False),
    samples=_long_lists(_unscale),
    dtypes=(torch.float32, torch.float16, torch.float64),
    needed=FLOATS[:1],
    is_rare=False,
)
kernel(
    "_amp_update_scale_",
    None,
    *(
        _update_scale(scale, steps, found)
        for scale in (64.0, 3e38)
        for steps in (0, 2)
        for found in (0.0, 1.0)
    ),
    dtypes=FLOATS[:1],
    needed=FLOATS[:1],
    is_inner=True,
)

# The fused optimizers


def _with_float32_scalars(name: str, *args: Any, **kwargs: Any) -> None:
    """The kernels insist on that for step counts and scales, which alone have no dimension."""
    args, kwargs = map_tensors(lambda x: x if x.dim() else x.float(), (args, kwargs))
    getattr(torch.ops.aten, name)(*args, **kwargs)


def _counts(like: list[Tensor]) -> list[Tensor]:
    return [torch.tensor(1.0 + index % 4) for index in range(len(like))]


def _adam(t: Draw, some: Callable[..., list[Tensor]], amsgrad: bool = False) -> Call:
    state = some(), some(), some(), some(_POSITIVE), some(_POSITIVE) if amsgrad else []
    rates = {"lr": 0.125, "beta1": 0.75, "beta2": 0.875, "weight_decay": 0.25, "eps": 2**-10}
    return call(*state, _counts(state[0]), **rates, amsgrad=amsgrad, maximize=False)


def _sgd(t: Draw, some: Callable[..., list[Tensor]]) -> Call:
    rates = {"weight_decay": 0.25, "momentum": 0.75, "lr": 0.125, "dampening": 0.25}
    flags = dict.fromkeys(("nesterov", "maximize", "is_first_step"), False)
    return call(some(), some(), some(), **rates, **flags)


def _adagrad(t: Draw, some: Callable[..., list[Tensor]]) -> Call:
    rates = {"lr": 0.125, "lr_decay": 0.25, "weight_decay": 0.25, "eps": 2**-10}
    return call(x := some(), some(), some(_POSITIVE), _counts(x), **rates, maximize=False)


def _optimizer(name: str, step: ListRecipe, *others: ListRecipe) -> None:
    def given(**scalars: float) -> ListRecipe:
        return lambda t, some: step(t, some).with_keywords(
            **{key: torch.tensor(value) for key, value in scalars.items()}
        )

    def dense(recipe: ListRecipe) -> Recipe:
        shapes = (3, 5), (1,), (33,)
        return lambda t: recipe(t, lambda domain=ANY: [t(*s, domain=domain) for s in shapes])

    scaled = given(grad_scale=4.0, found_inf=0.0), given(found_inf=1.0)
    kernel(
        name,
        Family(specials=()),
        _recipes(step)[0],
        *map(dense, (*others, *scaled)),
        samples=_long_lists(step),
        dtypes=(torch.float32, torch.float64),  # the optimizer suite has the 16-bit ones
        reference=partial(_with_float32_scalars, name),
        needs_dense=True,
        expandable=False,
        fixed_scalars=True,
        fixed_arguments="amsgrad",
    )
    kernel(
        f"{name}.tensor_lr",
        None,
        dense(given(lr=0.125)),
        dtypes=(torch.float32,),
        reference=partial(_with_float32_scalars, name),
        is_inner=True,
    )


_optimizer("_fused_adam_", _adam, partial(_adam, amsgrad=True))
_optimizer("_fused_adamw_", _adam, partial(_adam, amsgrad=True))
_optimizer("_fused_sgd_", _sgd)
_optimizer("_fused_adagrad_", _adagrad)
