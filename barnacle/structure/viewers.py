"""Scripts that draw contacts on a known structure, in its own numbering, as true or false there."""

from collections.abc import Sequence

import numpy as np

from barnacle.errors import require
from barnacle.rna.residue import Residue
from barnacle.structure.conformers import Conformer
from barnacle.structure.restraints import Contact


class Drawing:
    def __init__(self, known: Conformer, contacts: Sequence[Contact], cutoff: float) -> None:
        self.known = known
        path, _, chain, residues = known
        require(chain.isascii() and (chain.isalnum() or not chain), f"{path}: no script can name the chain {chain!r}")
        insertions = {residue.insertion for residue in residues if residue} - {""}
        require(all(map(str.isalpha, insertions)), f"{path}: no script can name its insertion codes")
        self.pairs = [
            (first, second, _closest(first, second) < cutoff)
            for i, j, _ in contacts
            if (first := residues[i]) and (second := residues[j]) and "C1'" in first.atoms.keys() & second.atoms
        ]

    def pymol(self) -> list[str]:
        chain = f"structure and chain {self.known.chain or repr('')}"

        def atom(residue: Residue) -> str:
            number = f"{residue.number}{residue.insertion}".replace("-", "\\-")
            return f"first ({chain} and resi {number} and name C1'+C1\\*)"

        # PyMOL cuts a line at semicolons before Python sees it, so the path holds escapes only.
        path = "".join(
            c if c.isascii() and (c.isalnum() or c in "/._- ") else f"\\U{ord(c):08x}"
            for c in str(self.known.path.absolute())
        )
        lines = [f'/cmd.load("{path}", "structure")', "hide everything, structure"]
        lines += [f"show cartoon, {chain}", "color gray80, structure"]
        for name, colour, wanted in (("true_contacts", "forest", True), ("false_contacts", "red", False)):
            drawn = [f"distance {name}, {atom(a)}, {atom(b)}" for a, b, true in self.pairs if true == wanted]
            lines += [*drawn, f"color {colour}, {name}", f"hide labels, {name}"] if drawn else []
        return [*lines, "set dash_gap, 0", "bg_color white", f"orient {chain}"]

    def chimerax(self) -> list[str]:
        model, chain = "#1" if self.known.model is None else "#1.1", self.known.chain and f"/{self.known.chain}"

        def atom(residue: Residue) -> str:
            return f"{model}{chain}:{residue.number}{residue.insertion}@C1'"

        return [f"{atom(a)} {atom(b)} {'green' if true else 'red'}" for a, b, true in self.pairs]


def _closest(first: Residue, second: Residue) -> float:
    ours, theirs = (np.array(list(residue.atoms.values())) for residue in (first, second))
    return float(np.linalg.norm(ours[:, None] - theirs, axis=2).min())
