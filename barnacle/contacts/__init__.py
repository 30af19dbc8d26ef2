"""From row maps to 3D contacts: labels, features, shards, boosting, metrics and prediction."""
