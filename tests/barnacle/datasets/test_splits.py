from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from barnacle.datasets.corpus import permitted_alignments
from barnacle.datasets.public import FAMILY_LISTS, RFAM
from barnacle.datasets.splits import folds_of, shuffled_groups, training_families
from barnacle.io.alignments import read_alignment
from barnacle.io.families import Family, read_families

RNG = np.random.default_rng(0)


def random_rna(length):
    return "".join(RNG.choice(list("ACGU"), length))


def mutated(sequence, every):
    """No stretch of `every` nt is left as it was."""
    return "".join("CGUA"["ACGU".index(b)] if n % every == every // 2 else b for n, b in enumerate(sequence))


def family_list(folder, **queries):
    rows = ["name,split,alignment,structure,chain"]
    for name, query in queries.items():
        (folder / f"{name}.fa").write_text(f">{name}\n{query}\n")
        rows.append(f"{name},{'test' if name.startswith('test') else 'train'},{name}.fa,{name}.fa,A")
    (folder / "list.csv").write_text("\n".join(rows))
    return folder / "list.csv"


def test_relatives_and_fragments_share_a_group_but_a_motif_links_nothing(tmp_path):
    whole, motif = random_rna(300), random_rna(24)
    path = family_list(
        tmp_path,
        a=whole,
        relative=mutated(whole, 5),
        fragment=mutated(whole[100:150], 12),
        b=random_rna(40) + motif + random_rna(40),
        c=random_rna(20) + motif + random_rna(60),
    )
    assert [family.group for family in training_families([path])] == ["a", "a", "a", "b", "c"]
    assert len({family.group for family in training_families([path], as_listed=True)}) == 5


def test_a_near_copy_of_a_test_chain_is_not_trained_on(tmp_path, capsys):
    reserved = random_rna(90)
    path = family_list(tmp_path, a=random_rna(90), b=random_rna(90), twin=mutated(reserved, 10)[5:], test=reserved)
    assert [family.name for family in training_families([path])] == ["a", "b"]
    assert "twin is left out of training" in capsys.readouterr().err


def test_corpus_families_are_recognised_under_any_name(tmp_path):
    reserved, labelled = random_rna(80), random_rna(80)
    corpus = {
        "like_test": [mutated(reserved, 7)],
        "holds_test": [random_rna(120) for _ in range(60)] + [random_rna(40) + reserved],
        "like_train": [random_rna(200) + mutated(labelled, 7)],
        "other": [random_rna(80)],
    }
    (tmp_path / "corpus.sto").write_text(
        "".join(
            f"# STOCKHOLM 1.0\n#=GF ID {name}\n"
            + "".join(f"r{n} {row}\n" for n, row in enumerate(rows))
            + f"#=GC SS_cons <{'.' * (len(rows[0]) - 2)}>\n//\n"
            for name, rows in corpus.items()
        )
    )
    path = family_list(tmp_path, a=labelled, test=reserved)
    permitted = permitted_alignments([tmp_path / "corpus.sto"], [path], hold_out_benchmark=False)
    assert {each.name: each.partners is not None for each in permitted} == {"like_train": False, "other": True}


@pytest.mark.parametrize("seed", range(3))
def test_folds_are_balanced_and_listed_folds_stay_as_they_were(seed):
    groups = ["large"] * 10 + ["middle"] * 6 + list("abcdefghijklmn")
    families = [Family(str(n), "train", Path(), Path(), "A", "", group) for n, group in enumerate(groups)]
    sizes = Counter(groups)
    assert [sum(sizes[group] for group in fold) for fold in folds_of(families, 3, seed)] == [10, 10, 10]
    order = shuffled_groups(families, seed + 1)
    assert folds_of(families, 3, seed, as_listed=True) == [order[fold::3] for fold in range(3)]


def test_the_public_lists_relatives_are_found(data):
    families = training_families([data / name for name in FAMILY_LISTS])
    group_of = {name: family.group for family in families for name in (family.name, family.accession)}
    for relatives in (
        "RF02540 RF02541 5ml7_A 1mzp_B 3moj_A",
        "RF00005 RF01852 RF02553 7ur5_v",
        "5czz_B 5x2g_B 6joo_B",
        "RF00080 6n2v_A",
        "RF00442 6dme_A",
        "RF04190 3gs5_C",
        "1u63_B 2hw8_B",
        "6pmo_A 6pom_A 4lck_C",
        "RF00009 RF00010 RF00011 RF00030",
        "RF00177 3r9x_C",
    ):
        assert len({group_of[name] for name in relatives.split()}) == 1, relatives
    assert max(Counter(family.group for family in families).values()) < len(families) / 6


def test_a_fragment_of_rrna_hides_the_structure_of_every_small_subunit(data, tmp_path):
    fragment = next(family for family in read_families([data / "extra/families.tsv"]) if family.name == "3r9x_C")
    path = family_list(tmp_path, renamed=read_alignment(fragment.alignment).query)
    permitted = permitted_alignments([data / RFAM], [path], hold_out_benchmark=True)
    hidden = {each.name for each in permitted if each.partners is None}
    assert {"SSU_rRNA_archaea", "SSU_rRNA_bacteria"} <= hidden
    assert len(hidden) < 10
