"""`fpinn feigenbaum`: bifurcation diagrams of the Wu-Baleanu map."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fpinn.cli.output import check_outputs, check_pictures


def feigenbaum(
    out: Annotated[Path, Argument(help="The picture to write: .png, .svg or .pdf.")],
    nu: Annotated[
        list[float] | None,
        Option(help="An order; repeat for more panels. By default 0.01, 0.2, 0.6 and 1."),
    ] = None,
    u0: Annotated[float, Option(help="The first value.")] = 0.3,
    mu: Annotated[tuple[float, float], Option(help="The least and greatest mu.")] = (1.5, 3.2),
    points: Annotated[int, Option(min=2, max=100_000, help="The number of values of mu.")] = 1500,
    length: Annotated[int, Option(help="The length of each trajectory.")] = 200,
    keep: Annotated[int, Option(help="How many of its last values to draw.")] = 100,
) -> None:
    """Draw Feigenbaum diagrams of the Wu-Baleanu map."""
    import numpy as np

    from fpinn import wu_baleanu
    from fpinn.wu_baleanu.diagram import PAPER_ORDERS

    check_outputs(out)
    check_pictures(out)
    growths = np.linspace(*mu, points)
    wu_baleanu.feigenbaum(nu or PAPER_ORDERS, u0, growths, length, keep).plot(out)
