"""Post-processing for diffuser.toml: reads the fields that simpleFoam wrote when it had converged."""

import re

import numpy as np

ROWS = 20
COLUMNS = (6, 40, 14)  # Of the three blocks in blockMeshDict.template.
INLET_SPEED = 1.0


def measure(folder, trace):
    fields = folder / "diffuser" / str(trace[-1]["step"])
    pressure = read_field(fields / "p")[:, :, 0]
    speed = read_field(fields / "U")[:, :, 0]  # Along the channel.
    throat, outlet = pressure[:, COLUMNS[0] - 1], speed[:, -1]
    return {
        # The rise in pressure from the throat to the outlet, where it is 0, as a share of the dynamic pressure.
        "recovery": -throat.mean() / (INLET_SPEED**2 / 2),
        # Weltens' index, which is 1 for an even flow.
        "uniformity": 1 - np.abs(outlet - outlet.mean()).mean() / (2 * outlet.mean()),
        # In the cells along the wall. It is negative where the flow has separated.
        "wall_speed": speed[-1].min() / INLET_SPEED,
        "outlet_profile": outlet,
    }


def read_field(path):
    """A field's values by row from the centre to the wall, by column from the inlet on, and by component."""
    listed = re.search(r"internalField[^(]*\((.*?)\n\)", path.read_text(), re.DOTALL)[1]
    cells = np.array([line.strip("()").split() for line in listed.strip().splitlines()], dtype=float)
    blocks = np.split(cells, ROWS * np.cumsum(COLUMNS)[:-1])
    return np.hstack([block.reshape(ROWS, columns, -1) for block, columns in zip(blocks, COLUMNS, strict=True)])
