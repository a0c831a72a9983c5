"""How to make inputs of any size for each operator, by family. `hostile.py` does the rest."""

import functools

import torch

from torch_conform.operators.calls import names
from torch_conform.operators.catalog import Operator
from torch_conform.operators.families import elementwise, layers, movement, products, reductions
from torch_conform.operators.families.family import Family, Recipe

FAMILIES = [
    elementwise.ELEMENTWISE,
    *(reductions.REDUCTION, reductions.SPREAD, reductions.SCAN, reductions.SORT, reductions.SEARCH),
    *(products.MATMUL, products.CONVOLUTION, products.ATTENTION, products.DISTANCE),
    *(products.SPECTRAL, products.SOLVER),
    *(layers.POOLING, layers.RESAMPLING, layers.NORMALISATION, layers.SOFTMAX, layers.LOSS),
    *(movement.INDEXING, movement.COPY, movement.FACTORY),
]
LISTED = {
    name: (family, list(recipes))
    for family in FAMILIES
    for text, recipes in family.recipes.items()
    for name in names(text)
}


def family_of(op: Operator) -> Family | None:
    if op.name in LISTED:
        return LISTED[op.name][0]
    return elementwise.ELEMENTWISE if op.domains else None


@functools.cache
def recipes_of(op: Operator, dtype: torch.dtype) -> list[Recipe]:
    if op.name in LISTED:
        return LISTED[op.name][1]
    return elementwise.function_recipes(op, dtype) if op.domains else []
