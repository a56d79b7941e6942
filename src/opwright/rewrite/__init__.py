"""What fusions, decompositions and gradient rules are written with."""
