"""Accessible surface area of each nucleotide, from the query's latent vectors."""
