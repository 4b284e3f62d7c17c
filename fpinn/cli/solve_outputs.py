"""What `fpinn solve` is asked to print and write."""

from pathlib import Path
from typing import NamedTuple

from fpinn.cli.output import check_outputs, check_pictures


class Outputs(NamedTuple):
    points: int
    as_json: bool
    out: Path | None
    plot: Path | None
    phase: bool
    loss_plot: Path | None
    animation: Path | None

    @property
    def stores_solution(self) -> bool:
        return self.out is not None and self.out.suffix.lower() == ".npz"

    def check(self, solutions: int) -> None:
        """Refuse, before the work, what could not be written after it."""
        if self.phase and self.plot is None:
            raise ValueError("--phase chooses the kind of plot. Add --plot FILE.png.")
        if self.out is not None and self.out.suffix.lower() not in (".csv", ".npz", ""):
            raise ValueError(
                f"--out writes .csv or .npz, not {self.out.suffix}. For JSON, use --json."
            )
        if self.stores_solution and solutions > 1:
            raise ValueError(
                "A .npz file holds one solution. Give one order, or write a .csv file."
            )
        check_outputs(self.out, self.plot, self.loss_plot, self.animation)
        check_pictures(self.plot, self.loss_plot)
