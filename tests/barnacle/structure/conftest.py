import numpy as np
import pytest
from scipy.special import ndtr

from barnacle.contacts.labels import closest_distances, find_base_pairs, label_contacts, read_residues
from barnacle.contacts.prediction import ContactMap
from barnacle.io.alignments import read_alignment
from barnacle.rna.distances import EDGES, Distogram, atom_coordinates


@pytest.fixture(scope="session")
def trna(data):
    """The residues of a crystal structure, and a prediction that is right but blurred."""
    query = read_alignment(data / "coconet/alignments/RF00005_1.fasta.gz").query
    residues = read_residues(data / "coconet/structures/1ehz_A.pdb.gz", "A", query)
    points, labels = atom_coordinates(residues), label_contacts(residues)
    i, j = np.triu_indices(len(query), 1)
    distances = np.linalg.norm(points[i] - points[j], axis=-1)[..., None]
    bins = np.diff(ndtr((np.r_[-np.inf, EDGES, np.inf] - distances) / (0.5 + 0.1 * distances)), axis=-1)
    contacts = np.triu(1 - closest_distances(residues, 15).clip(max=15) / 15, 5).astype(np.float32) ** 0.5
    contacts, pairs = contacts + contacts.T, 0.9 * find_base_pairs(residues).astype(np.float32)
    distogram = Distogram(i, j, bins.astype(np.float16))
    return residues, ContactMap("tRNA", query, contacts, labels.helix, 1.0, pairs, distogram, 10.0)
