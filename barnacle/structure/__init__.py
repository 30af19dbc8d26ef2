"""From predicted pairs to an answer: structures, restraints and pictures."""
