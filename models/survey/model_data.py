"""Survey inputs as `pm.Data`, so that compiled code serves other surveys too."""

from typing import Any

import numpy as np
import pymc as pm

from rarebayes.closed_forms import designs
from rarebayes.closed_forms.checks import Array


def count_data(name: str, values: Array) -> Any:
    return pm.Data(name, values.astype(np.int64))


def design_data[Kind: designs.Design](
    design: Kind, chosen: Any = slice(None), prefix: str = ""
) -> Kind:
    values = design.parameters.items()
    return design.replace(**{name: pm.Data(prefix + name, v[chosen]) for name, v in values})
